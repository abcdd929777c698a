// What a C++ program may write: options in any order, and sizes of any integer type.
#include <trainhooks.h>

#include <string>
#include <vector>

int main(int count, char **) {
    std::string folder = "runs/a-name-that-is-too-long-for-a-short-string";
    std::vector<float> weights(6);
    int rows = count + 1;
    const th_options &empty = TH_OPTIONS();
    th_run *run =
        th_open(&TH_OPTIONS(.quiet = true, .max_steps = 3, .seed = rows, .log_every = "1",
                            .keep_last = 1, .batch_size = rows, .dataset_size = 10, .keep_best = 1,
                            .drop_last = true, .dir = (folder + "/1").c_str(), ),
                nullptr);
    if (!run || empty.size != sizeof empty) {
        return 1;
    }
    th_keep(run, &TH_TENSOR(.name = "w", .dtype = TH_F32, .ndim = weights.size() / 3,
                            .shape = {rows, 3}, .data = weights.data()));
    th_keep(run, &TH_BLOB("rows", &rows, count * 4));
    th_add_hook(run, &TH_HOOK(
                             .name = "loss",
                             .after_step = [](th_run *own, void *) { th_log(own, "loss", 1); }));
    while (th_next(run)) {
        weights[5] += 1;
    }
    return th_close(run, nullptr);
}
