// Exercise 16: max pooling of x [images][depth][height][width][channels], with a thread for each output.

__global__ void max_pool(
    const float* x, float* y,
    int images, int depth, int height, int width, int channels, int y_depth, int y_height, int y_width,
    int size_d, int size_h, int size_w, int stride_d, int stride_h, int stride_w, int front, int top, int left
) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= images * y_depth * y_height * y_width * channels) {
        return;
    }
    int channel = index % channels, cell = index / channels, image = cell / (y_depth * y_height * y_width);
    // Where the window starts, which may be in the padding.
    int d0 = cell / (y_height * y_width) % y_depth * stride_d - front;
    int h0 = cell / y_width % y_height * stride_h - top, w0 = cell % y_width * stride_w - left;
    float best = -INFINITY;
    // Cut the window down to the volume before you loop, and no tap needs a test. A NaN always wins.
    // BEGIN SOLUTION
    for (int d = max(d0, 0); d < min(d0 + size_d, depth); d++) {
        for (int h = max(h0, 0); h < min(h0 + size_h, height); h++) {
            for (int w = max(w0, 0); w < min(w0 + size_w, width); w++) {
                float value = x[(((image * depth + d) * height + h) * width + w) * channels + channel];
                best = value > best || value != value ? value : best;
            }
        }
    }
    // END SOLUTION
    y[index] = best;
}
