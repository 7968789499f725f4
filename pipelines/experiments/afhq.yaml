# SRIT, Tables 1 and 2: cats, dogs and wild animals.
data: public:afhq
method: srit
recipe: paper
srit:
  npmi: authors  # The form that gave the published results.
  average_warmup: false
  lambda_ds: 2
evaluation:
  as_published: true
  figures: true
  lpips: alex
  real_images: 100000
experiment:
  variants:
    SRIT: {}
  published:
    SRIT:
      latent.fid: 12.5
      latent.lpips: 0.591
      reference.fid: 16.9
      reference.lpips: 0.555
      d_real: 0.378
      d_fake: 0.326
      gamma: 0.862
  scores: [inception_score]
