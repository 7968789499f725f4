# SRIT, Tables 1 and 2: summer (A) and winter (B).
data: public:yosemite
method: srit
recipe: paper
srit:
  npmi: authors  # The form that gave the published results.
  average_warmup: false
  epsilon: 0.7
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
      latent.fid: 39.1
      latent.lpips: 0.381
      reference.fid: 38.1
      reference.lpips: 0.424
      d_real: 0.56
      d_fake: 0.405
      gamma: 0.723
  scores: [inception_score]
