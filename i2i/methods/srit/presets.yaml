# The default recipe, at an effort of 1. docs/benchmarks.md has what it reaches.
fast:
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

# `preset: demo` with `recipe: fast`, for a few minutes on two CPU cores.
# A drawn scene has nearly one right translation, so variety earns nothing and colours count more.
demo-fast:
  steps: 1100
  boost_steps: 30
  evaluations: 1
  width: 32
  rate: 2.0e-3
  muon_rate: 0.012
  regularise_every: 8
  lambda_frechet: 5
  lambda_sty: 2
  lambda_cyc: 1
  lambda_ds: 0

# `preset: demo` with `recipe: paper`, for visible results in minutes on two CPU cores.
# A drawn scene has nearly one right translation, so it leans on reconstruction and crops nothing.
demo-paper:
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
