# `preset: demo` with `recipe: paper`: what gives visible results in minutes on two CPU cores.
# A drawn scene has nearly one right translation, so both methods lean on reconstruction, variety
# earns little, and nothing is cropped.
size: 32
trials: 2
evaluation:
  validation_images: 8
  test_images: 8
  real_images: 48
  test_outputs: 2
  patch_grid: 8
santa:
  steps: 2500
  evaluations: 4
  width: 16
  rate: 2.0e-3
  average_decay: 0.99
  crop_zoom: 1
  lambda_gan: 0.1
  lambda_rec: 10
  lambda_idt: 10
srit:
  steps: 1200
  boost_steps: 60
  evaluations: 2
  batch_size: 4
  width: 16
  max_width: 32
  mapping_width: 64
  rate: 3.0e-3
  mapping_rate: 1.0e-4
  betas: [0.5, 0.99]
  average_decay: 0.99
  crop_probability: 0
  lambda_r1: 0.1
  lambda_cyc: 10
  lambda_ds: 0.05
  lambda_ms: 0.002
