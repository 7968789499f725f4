"""Layers that the methods share.

Some have two forms of one function. Eager torch is quickest with few, large operators, and the
compiler with plain arithmetic that it can fuse, so those layers ask `is_compiling()`.
"""
