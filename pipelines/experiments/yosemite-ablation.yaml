# SRIT, Table 3: each loss added in turn to StarGAN v2, which is A.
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
    A: {boost_steps: 0, stgd: none, lambda_npmi: 0, lambda_ms: 0, betas: [0, 0.99]}
    B: {boost_steps: 0, stgd: none, lambda_npmi: 0}
    C: {boost_steps: 0, stgd: none}
    D: {boost_steps: 0}
    E: {}
  published:
    A: {latent.fid: 43.5, latent.lpips: 0.196, gamma: 0.441}
    B: {latent.fid: 42.5, latent.lpips: 0.248}
    C: {latent.fid: 41.1, latent.lpips: 0.318}
    D: {latent.fid: 39.4, latent.lpips: 0.372}
    E: {latent.fid: 39.1, latent.lpips: 0.381, gamma: 0.723}
