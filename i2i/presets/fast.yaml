# The defaults of `recipe: fast`, at an effort of 1. docs/quality.md has what they reach.
fit: short_side
evaluation:
  realism: dino
  validation_images: 48
  test_images: 100
  real_images: 400
  test_outputs: 2
santa:
  networks: compact
  width: 64
  steps: 3600
  batch_size: 2
  evaluations: 4
  rate: 3.0e-4
  betas: [0, 0.99]
  average_decay: 0.99
  regularise_every: 8
  lambda_idt: 0.5
srit:
  networks: compact
  width: 64
  steps: 4000
  boost_steps: 200
  batch_size: 2
  evaluations: 2
  mapping_width: 64
  rate: 1.0e-3
  mapping_rate: 1.0e-5
  betas: [0, 0.99]
  weight_decay: 0
  average_decay: 0.99
  regularise_every: 4
  lambda_frechet: 10
  lambda_cyc: 0.3
  lambda_ds: 2
  lambda_ms: 0
