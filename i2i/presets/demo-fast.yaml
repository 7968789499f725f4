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
srit:
  steps: 1200
  boost_steps: 40
  evaluations: 1
  width: 32
  crop: 96
  rate: 1.0e-3
