# SANTA, Table 2: winter to summer, in Yosemite.
data: public:yosemite
method: santa
recipe: paper
santa:
  source: B
  target: A
  epochs: 400
  average_decay: 0  # The paper scores the live weights.
evaluation:
  protocol: fidelity
  as_published: true
  figures: true
experiment:
  variants:
    SANTA: {}
  published:
    SANTA: {fid: 70.9}
