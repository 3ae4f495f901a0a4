// Exercise 17: the gradient of max pooling over x [images][depth][height][width][channels].
// A thread for each *input* gathers from the windows that it won.

struct Cell {
    int d, h, w;
};

// Whether `own` is the first maximum of the window from `first` up to `end`. `x` is at its channel of its image.
__device__ bool wins(const float* x, Cell own, Cell first, Cell end, int height, int width, int channels) {
    int best = -1;
    float largest = 0;
    // Pool the window, and keep the winner's cell in `best`. The first NaN beats everything.
    // BEGIN SOLUTION
    for (int d = first.d; d < end.d; d++) {
        for (int h = first.h; h < end.h; h++) {
            for (int w = first.w; w < end.w; w++) {
                int cell = (d * height + h) * width + w;
                float value = x[cell * channels];
                if (best < 0 || value > largest || (value != value && largest == largest)) {
                    best = cell;
                    largest = value;
                }
            }
        }
    }
    // END SOLUTION
    return best == (own.d * height + own.h) * width + own.w;
}

// The first window along one axis that reaches a position. The last is (position + padding) / stride, if it exists.
__device__ int first_window(int position, int size, int stride, int padding) {
    return position + padding < size ? 0 : (position + padding - size) / stride + 1;
}

__global__ void max_pool_grad(
    const float* x, const float* dy, float* dx,
    int images, int depth, int height, int width, int channels, int y_depth, int y_height, int y_width,
    int size_d, int size_h, int size_w, int stride_d, int stride_h, int stride_w, int front, int top, int left
) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= images * depth * height * width * channels) {
        return;
    }
    int channel = index % channels, cell = index / channels, image = cell / (depth * height * width);
    Cell own = {cell / (height * width) % depth, cell / width % height, cell % width};
    const float* volume = x + image * depth * height * width * channels + channel;
    float total = 0;
    // Go through the windows that hold `own`, and add up dy of those that it wins.
    // BEGIN SOLUTION
    Cell last = {(own.d + front) / stride_d, (own.h + top) / stride_h, (own.w + left) / stride_w};
    for (int d = first_window(own.d, size_d, stride_d, front); d <= min(last.d, y_depth - 1); d++) {
        for (int h = first_window(own.h, size_h, stride_h, top); h <= min(last.h, y_height - 1); h++) {
            for (int w = first_window(own.w, size_w, stride_w, left); w <= min(last.w, y_width - 1); w++) {
                Cell start = {d * stride_d - front, h * stride_h - top, w * stride_w - left};
                Cell first = {max(start.d, 0), max(start.h, 0), max(start.w, 0)};
                Cell end = {min(start.d + size_d, depth), min(start.h + size_h, height), min(start.w + size_w, width)};
                if (wins(volume, own, first, end, height, width, channels)) {
                    total += dy[(((image * y_depth + d) * y_height + h) * y_width + w) * channels + channel];
                }
            }
        }
    }
    // END SOLUTION
    dx[index] = total;
}
