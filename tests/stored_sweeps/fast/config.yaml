data: photos
storage: runs
name: null
preset: null
recipe: fast
method: all
size: 32
fit: short_side
windows: {}
most_rejected: 0.2
start_from: null
trials: 1
rungs:
- 0.5
- 0.75
workers: 1
layout:
  paired: false
  side_by_side: null
  table: null
  file_column: file
  label_column: label
  split_column: split
  label_pattern: null
  ranges: {}
experiment:
  variants: {}
  seeds: 1
  published: {}
  scores: []
  note: null
budget:
  gpu_hours: null
  hours: null
compute:
  device: auto
  precision: auto
  compile: null
  cuda_graph: true
  micro_batch: null
  gpus_per_worker: 1.0
  cpus_per_worker: null
  checkpoint_seconds: 300.0
  hang_seconds: 600.0
  shared_folders: false
  log_every: 100
evaluation:
  protocol: stargan
  real_split: null
  source_split: test
  as_published: false
  held_out_fraction: 0.1
  validation_images: 2
  test_images: 2
  real_images: 4
  validation_outputs: 2
  test_outputs: 2
  patch_grid: 2
  lpips: null
  segmenter: null
  segmenter_size:
  - 256
  - 128
  palette: null
  middle_domain: null
  figures: false
  weights: {}
trackers:
  mlflow: null
  wandb: null
santa:
  steps: 4
  batch_size: 1
  seed: 0
  flip: true
  average_decay: 0.999
  average_warmup: true
  lambda_features: 1.0
  feature_rate: 0.0002
  augment: true
  regularise_every: 4
  evaluations: 2
  search:
    lambda_path:
      low: 0.01
      high: 0.3
      log: true
  source: A
  target: B
  epochs: null
  width: 4
  rate: 0.0002
  betas:
  - 0.5
  - 0.999
  constant_fraction: 0.5
  crop_zoom: 1.1171875
  lambda_gan: 1.0
  lambda_rec: 5.0
  lambda_idt: 5.0
  lambda_kl: 0.01
  lambda_path: 0.1
  distance: path
srit:
  steps: 4
  batch_size: 2
  seed: 0
  flip: true
  average_decay: 0.999
  average_warmup: true
  lambda_features: 1.0
  feature_rate: 0.0002
  augment: true
  regularise_every: 8
  evaluations: 2
  search:
    lambda_npmi:
      low: 0.1
      high: 100.0
      log: true
    epsilon:
      low: 0.0
      high: 1.5
  boost_steps: 2
  width: 4
  max_width: 8
  mapping_width: 8
  rate: 0.0001
  mapping_rate: 1.0e-06
  betas:
  - 0.01
  - 0.99
  weight_decay: 0.0001
  crop_probability: 0.5
  stgd: authors
  stgd_coupling: 0.1
  npmi: softmax
  lambda_adv: 1.0
  lambda_r1: 1.0
  lambda_sty: 1.0
  lambda_ds: 1.0
  ds_steps: null
  lambda_cyc: 1.0
  lambda_ms: 1.0
  lambda_npmi: 0.1
  epsilon: 0.8
