"""ODONet in torch, and its export to ONNX.

Feature maps are channels-last, `(batch, rows, columns, channels)`, unless stated otherwise. Tokens
are `(batch, rows * columns, channels)` in row-major order. Boxes are (x, y, w, h) and points are
(x, y), in fractions of the crop from its top-left corner.
"""
