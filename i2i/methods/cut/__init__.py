"""CUT: contrastive unpaired translation (Park et al., ECCV 2020)."""
