// Exercise 15: a convolution as the product of lesson 13. A has a row for each output pixel, but is never laid out.

constexpr int TILE = 16;

__global__ void convolve(
    const float* x, const float* w, const float* bias, float* y,  // the bias may be null
    int images, int height, int width, int ins, int y_height, int y_width, int outs,
    int taps_down, int taps_across, int stride_down, int stride_across, int top, int left
) {
    __shared__ float from_a[TILE][TILE], from_b[TILE][TILE];
    int i = threadIdx.y, j = threadIdx.x, pixel = blockIdx.x * TILE + i, out = blockIdx.y * TILE + j;
    int pixels = images * y_height * y_width, depth = taps_down * taps_across * ins;
    float total = 0;
    for (int start = 0; start < depth; start += TILE) {
        int k = start + j;
        float element = 0;
        // Fetch A[pixel][k]. k counts through the taps and their channels. Padding is zero, and so is all beyond A.
        // BEGIN SOLUTION
        int down = pixel / y_width % y_height * stride_down + k / ins / taps_across - top;
        int across = pixel % y_width * stride_across + k / ins % taps_across - left;
        if (pixel < pixels && k < depth && down >= 0 && down < height && across >= 0 && across < width) {
            element = x[((pixel / (y_height * y_width) * height + down) * width + across) * ins + k % ins];
        }
        // END SOLUTION
        from_a[i][j] = element;
        from_b[i][j] = start + i < depth && out < outs ? w[(start + i) * outs + out] : 0;
        __syncthreads();
        for (int step = 0; step < TILE; step++) {
            total += from_a[i][step] * from_b[step][j];
        }
        __syncthreads();
    }
    if (pixel < pixels && out < outs) {
        y[pixel * outs + out] = total + (bias ? bias[out] : 0);
    }
}
