# `preset: demo` with `recipe: fast`: sizes and sample counts for a few minutes on two CPU cores.
size: 128
trials: 2
evaluation:
  validation_images: 8
  test_images: 12
  real_images: 48
  patch_grid: 8
santa:
  steps: 600
  evaluations: 2
  width: 32
  crop: 96
  rate: 1.0e-3
# A drawn scene has nearly one right translation, so variety earns nothing and colours count more.
srit:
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
