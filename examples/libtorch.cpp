// Trains a small libtorch model with batch norm and dropout, and resumes it exactly. Copy the three
// keep functions into your own program. In CMake, link trainhooks::trainhooks beside Torch.
#include <torch/torch.h>
#include <trainhooks.h>

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <vector>

// Training must update the tensor in place, as optimisers and batch norms do.
static void keep_tensor(th_run *run, const std::string &name, const torch::Tensor &tensor,
                        bool training_only) {
    static const std::map<torch::ScalarType, th_dtype> types = {
        {torch::kFloat32, TH_F32},   {torch::kFloat64, TH_F64}, {torch::kFloat16, TH_F16},
        {torch::kBFloat16, TH_BF16}, {torch::kInt64, TH_I64},   {torch::kBool, TH_BOOL}};
    TORCH_CHECK(tensor.is_cpu() && tensor.is_contiguous() && tensor.dim() <= TH_MAX_DIMENSIONS,
                name, " is no plain host memory; give it a provider, as cuda/train.cu does");
    th_tensor kept =
        TH_TENSOR(.name = name.c_str(), .dtype = types.at(tensor.scalar_type()),
                  .ndim = tensor.dim(), .data = tensor.data_ptr(), .training_only = training_only);
    std::copy(tensor.sizes().begin(), tensor.sizes().end(), kept.shape);
    th_keep(run, &kept);
}

// The names are those of a Python module, so trainhooks.load_weights can give them to one.
static void keep_module(th_run *run, const torch::nn::Module &module) {
    for (const auto &tensors : {module.named_parameters(), module.named_buffers()}) {
        for (const auto &item : tensors) {
            keep_tensor(run, "model/" + item.key(), item.value(), false);
        }
    }
}

// AdamW would make its state at its first step. Made now, it has a fixed place in memory.
static void keep_optimizer(th_run *run, torch::optim::AdamW &optimizer,
                           const torch::nn::Module &module) {
    for (const auto &item : module.named_parameters()) {
        auto state = std::make_unique<torch::optim::AdamWParamState>();
        state->exp_avg(torch::zeros_like(item.value()));
        state->exp_avg_sq(torch::zeros_like(item.value()));
        std::string prefix = "optimizer/" + item.key();
        keep_tensor(run, prefix + "/exp_avg", state->exp_avg(), true);
        keep_tensor(run, prefix + "/exp_avg_sq", state->exp_avg_sq(), true);
        keep_tensor(run, prefix + "/step", torch::from_blob(&state->step(), {}, torch::kInt64),
                    true);
        optimizer.state()[item.value().unsafeGetTensorImpl()] = std::move(state);
    }
}

int main() {
    const int64_t rows = 1024;
    th_run *run = th_open(&TH_OPTIONS(.dir = "runs/libtorch", .dataset_size = rows,
                                      .batch_size = 32, .max_epochs = 5),
                          nullptr);
    if (!run) {
        return 1;
    }
    torch::manual_seed(0);
    torch::Tensor inputs = torch::randn({rows, 8});
    torch::Tensor targets = inputs.sum(1, true).sin();
    torch::nn::Sequential model(torch::nn::Linear(8, 64), torch::nn::BatchNorm1d(64),
                                torch::nn::ReLU(), torch::nn::Dropout(0.1),
                                torch::nn::Linear(64, 1));
    torch::optim::AdamW optimizer(model->parameters(), torch::optim::AdamWOptions(0.02));
    keep_module(run, *model);
    keep_optimizer(run, optimizer, *model);

    std::vector<int64_t> indices(th_get_options(run)->batch_size);
    while (th_next(run)) {
        torch::manual_seed(th_step(run)); // so that dropout's random state need not be kept
        int64_t count = th_batch(run, indices.data());
        torch::Tensor batch = torch::from_blob(indices.data(), {count}, torch::kInt64);
        torch::Tensor loss = torch::mse_loss(model->forward(inputs.index_select(0, batch)),
                                             targets.index_select(0, batch));
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        th_log(run, "loss", loss.item<double>());
    }
    return th_close(run, nullptr);
}
