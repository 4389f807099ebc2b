# A box in pixels of the full image. (0, 0) is the top-left corner of the first pixel.
float64 x  # left
float64 y  # top
float64 width
float64 height
