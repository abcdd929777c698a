// Fits a wide linear model on the GPU. Its weights and momentum live in device memory, and reach
// the checkpoints through a state provider. Every sum has one order, so a resume is exact.
#include <cstdio>
#include <cstring>

#include <cuda_runtime.h>
#include <trainhooks.h>

constexpr int FEATURES = 1 << 18;
constexpr int BATCH = 512;
constexpr int THREADS = 256;
constexpr size_t STATE_BYTES = FEATURES * sizeof(float);

// The data is made up from the step, so there is nothing to load.
__device__ float feature(int64_t step, int row, int column) {
    uint64_t bits = ((uint64_t)step * BATCH + row) * FEATURES + column;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL;
    return (float)(bits >> 40) / (1 << 23) - 1;
}

// One block a row. The true weight of a column is the sine of its number.
__global__ void find_errors(const float *weights, int64_t step, float *errors) {
    __shared__ float sums[THREADS];
    float sum = 0;
    for (int column = threadIdx.x; column < FEATURES; column += THREADS) {
        sum += (weights[column] - sinf(column)) * feature(step, blockIdx.x, column);
    }
    sums[threadIdx.x] = sum;
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) {
            sums[threadIdx.x] += sums[threadIdx.x + half];
        }
    }
    if (threadIdx.x == 0) {
        errors[blockIdx.x] = sums[0];
    }
}

__global__ void update(float *weights, float *momentum, int64_t step, const float *errors) {
    int column = blockIdx.x * THREADS + threadIdx.x;
    float gradient = 0;
    for (int row = 0; row < BATCH; row++) {
        gradient += errors[row] * feature(step, row, column);
    }
    momentum[column] = 0.5F * momentum[column] + gradient / FEATURES;
    weights[column] -= momentum[column];
}

struct model {
    float *weights;
    float *momentum;
    float *errors;
    cudaEvent_t marks[3];
};

static bool succeeded(cudaError_t result, th_error *error) {
    snprintf(error->message, sizeof error->message, "CUDA: %s", cudaGetErrorString(result));
    return result == cudaSuccess;
}

static bool list_state(void *user, th_listing *listing, th_error *) {
    model *self = static_cast<model *>(user);
    th_list(listing, &TH_TENSOR(.name = "weights", .dtype = TH_F32, .ndim = 1, .shape = {FEATURES},
                                .data = self->weights));
    th_list(listing, &TH_TENSOR(.name = "momentum", .dtype = TH_F32, .ndim = 1, .shape = {FEATURES},
                                .data = self->momentum));
    return true;
}

static bool copy_to_host(void *, const th_tensor *tensor, void *destination, th_error *error) {
    return succeeded(cudaMemcpy(destination, tensor->data, STATE_BYTES, cudaMemcpyDeviceToHost),
                     error);
}

static bool restore_state(void *user, const th_tensor *tensors, size_t count, th_error *error) {
    model *self = static_cast<model *>(user);
    for (const th_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        bool is_weights = strcmp(tensor->name, "weights") == 0;
        if ((!is_weights && strcmp(tensor->name, "momentum") != 0) || tensor->dtype != TH_F32 ||
            th_tensor_bytes(tensor) != STATE_BYTES) {
            snprintf(error->message, sizeof error->message, "\"%s\" doesn't fit the model",
                     tensor->name);
            return false;
        }
        float *place = is_weights ? self->weights : self->momentum;
        if (!succeeded(cudaMemcpy(place, tensor->data, STATE_BYTES, cudaMemcpyHostToDevice),
                       error)) {
            return false;
        }
    }
    return true;
}

static bool create(model *self, th_error *error) {
    bool ok =
        succeeded(cudaMalloc(&self->weights, 2 * STATE_BYTES + BATCH * sizeof(float)), error) &&
        succeeded(cudaMemset(self->weights, 0, 2 * STATE_BYTES), error);
    for (cudaEvent_t &mark : self->marks) {
        ok = ok && succeeded(cudaEventCreate(&mark), error);
    }
    self->momentum = ok ? self->weights + FEATURES : nullptr;
    self->errors = ok ? self->momentum + FEATURES : nullptr;
    return ok;
}

// Kernels run after their launch returns, so the device's own events time them.
static void add_device_spans(th_run *run, const model *self, int64_t start_ns) {
    const char *const names[] = {"forward", "update"};
    for (int i = 0; i < 2; i++) {
        float milliseconds = 0;
        cudaEventElapsedTime(&milliseconds, self->marks[i], self->marks[i + 1]);
        int64_t duration_ns = (int64_t)(milliseconds * 1e6);
        th_span_add(run, "gpu", names[i], start_ns, duration_ns);
        start_ns += duration_ns;
    }
}

static void train_step(th_run *run, model *self) {
    float errors[BATCH];
    th_error error;
    int64_t start_ns = th_time_ns(run);
    cudaEventRecord(self->marks[0]);
    find_errors<<<BATCH, THREADS>>>(self->weights, th_step(run), self->errors);
    cudaEventRecord(self->marks[1]);
    update<<<FEATURES / THREADS, THREADS>>>(self->weights, self->momentum, th_step(run),
                                            self->errors);
    cudaEventRecord(self->marks[2]);
    if (!succeeded(cudaGetLastError(), &error) ||
        !succeeded(cudaMemcpy(errors, self->errors, sizeof errors, cudaMemcpyDeviceToHost),
                   &error)) {
        th_fail(run, "%s", error.message);
        return;
    }
    double loss = 0;
    for (float value : errors) {
        loss += (double)value * value / BATCH;
    }
    th_log(run, "loss", loss);
    add_device_spans(run, self, start_ns);
}

int main() {
    model self = {};
    th_error error;
    bool created = create(&self, &error); // first, so that CUDA can say which GPU is ours
    th_run *run = th_open(&TH_OPTIONS(.dir = "runs/cuda", .max_steps = 5000, .batch_size = BATCH,
                                      .checkpoint_every = "1000 steps", .trace_every = "1000 steps",
                                      .gpu_console = true),
                          nullptr);
    if (!run) {
        return TH_FAILED;
    }
    if (!created) {
        th_fail(run, "%s", error.message);
    }
    th_provide(run, &TH_PROVIDER(.name = "model", .user = &self, .list = list_state,
                                 .copy = copy_to_host, .restore = restore_state));
    while (th_next(run)) {
        train_step(run, &self);
    }
    return th_close(run, nullptr);
}
