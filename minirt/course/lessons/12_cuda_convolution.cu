// Exercise 12: the convolution of lesson 1, with a thread for each output. The layouts are those of layer.pxi.

__global__ void convolve(
    const float* x, const float* w, const float* bias, float* y,  // the bias may be null
    int images, int height, int width, int ins, int y_height, int y_width, int outs,
    int taps_down, int taps_across, int stride_down, int stride_across, int top, int left
) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= images * y_height * y_width * outs) {
        return;
    }
    // Decide which output is this thread's, add up its window's products, and store it.
    // BEGIN SOLUTION
    int out = index % outs, column = index / outs % y_width;
    int row = index / (outs * y_width) % y_height, image = index / (outs * y_width * y_height);
    float total = bias ? bias[out] : 0;
    for (int i = 0; i < taps_down; i++) {
        for (int j = 0; j < taps_across; j++) {
            int down = row * stride_down + i - top, across = column * stride_across + j - left;
            if (down < 0 || down >= height || across < 0 || across >= width) {
                continue;
            }
            const float* pixel = x + ((image * height + down) * width + across) * ins;
            for (int channel = 0; channel < ins; channel++) {
                total += pixel[channel] * w[((i * taps_across + j) * ins + channel) * outs + out];
            }
        }
    }
    y[((image * y_height + row) * y_width + column) * outs + out] = total;
    // END SOLUTION
}
