# SRIT, Tables 1 and 2: women and men.
data: public:celeba-hq
method: srit
recipe: paper
srit:
  npmi: authors  # The form that gave the published results.
  average_warmup: false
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
      latent.fid: 12.4
      latent.lpips: 0.499
      reference.fid: 21.7
      reference.lpips: 0.411
      d_real: 0.526
      d_fake: 0.315
      gamma: 0.598
  scores: [inception_score]
  note: Domain labels alone, as the paper says. The authors' program also uses landmark masks.
