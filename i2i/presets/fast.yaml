# The defaults of `recipe: fast`, at an effort of 1. docs/quality.md has what they reach.
fit: short_side
evaluation:
  realism: dino
  validation_images: 64
  real_images: 1000
  test_outputs: 2
santa:
  networks: compact
  width: 64
  steps: 6000
  batch_size: 2
  evaluations: 4
  rate: 3.0e-4
  betas: [0, 0.99]
  average_decay: 0.99
  regularise_every: 8
  lambda_idt: 1
srit:
  networks: compact
  width: 64
  steps: 6000
  boost_steps: 300
  batch_size: 2
  evaluations: 4
  mapping_width: 64
  rate: 3.0e-4
  mapping_rate: 1.0e-5
  betas: [0, 0.99]
  weight_decay: 0
  average_decay: 0.99
  regularise_every: 4
  lambda_sty: 0.5
  lambda_ds: 0.3
  lambda_ms: 0
