"""SRIT: style-guided, disentangled translation (Choi et al., AAAI 2022)."""
