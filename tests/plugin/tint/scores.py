def change(inputs, outputs):
    """Returns how far each output is from its input."""
    return (outputs - inputs).abs().mean(dim=(1, 2, 3))
