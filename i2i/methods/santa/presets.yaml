# The default recipe, at an effort of 1. docs/benchmarks.md has what it reaches.
fast:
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

# `preset: demo` with `recipe: fast`, for a few minutes on two CPU cores.
demo-fast:
  steps: 600
  evaluations: 2
  width: 32
  crop: 96
  rate: 1.0e-3

# `preset: demo` with `recipe: paper`, for visible results in minutes on two CPU cores.
# A drawn scene has nearly one right translation, so it leans on reconstruction and crops nothing.
demo-paper:
  steps: 2500
  evaluations: 4
  width: 16
  rate: 2.0e-3
  average_decay: 0.99
  crop_zoom: 1
  lambda_gan: 0.1
  lambda_rec: 10
  lambda_idt: 10
