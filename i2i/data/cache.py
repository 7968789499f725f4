import numpy as np
class Images:
    def __init__(self, pixels, rows=None):
        self.pixels=pixels; self.rows=np.arange(len(pixels)) if rows is None else rows; self.shape=pixels.shape[1:]
    def __len__(self): return len(self.rows)
    def __getitem__(self,i): return np.asarray(self.pixels[self.rows[i]])
