"""The pretrained networks that scores are computed with."""
