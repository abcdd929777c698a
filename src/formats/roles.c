#include "formats/roles.h"

#include <string.h>

#include "formats/words.h"

#define LOSS "loss, losses, nll, trainloss, valloss, vloss"
#define NO_LOSS "scale, scaler, weight, coef, coefficient, std, var, best, test"
#define TRAINING "train, training"
#define VALIDATION "eval, evaluation, val, valid, validation, dev, holdout, heldout, valloss, vloss"
#define PLAIN "total, mean, avg, step, batch, iter, epoch"
#define LESS_IS_BETTER "perplexity, ppl, bpb, bpc, error, err, wer, cer, mse, rmse, mae, fid"
#define MORE_IS_BETTER                                                                             \
    "acc, accuracy, acc1, top1, f1, auc, auroc, map, iou, miou, dice, bleu, rouge*, psnr, ssim, "  \
    "reward"

th_role th_role_of(const char *name) {
    th_words words = th_words_of(name, strlen(name));
    size_t loss = th_count_words_in(&words, NO_LOSS) ? 0 : th_count_words_in(&words, LOSS);
    size_t validation = th_count_words_in(&words, VALIDATION);
    size_t usual = loss + th_count_words_in(&words, PLAIN) +
                   (validation ? validation : th_count_words_in(&words, TRAINING));
    int fit = loss ? 1 + (usual == words.count) : 0;
    th_role role = {0};
    if (th_count_words_in(&words, LOSS ", " LESS_IS_BETTER)) {
        role.direction = -1;
    } else if (th_count_words_in(&words, MORE_IS_BETTER)) {
        role.direction = 1;
    }
    bool is_figure = strncmp(name, "span/", 5) != 0 && strncmp(name, "time/", 5) != 0 &&
                     !th_count_words_in(&words, "time, seconds, runtime, best");
    if (is_figure && validation) {
        role.as_score = 3 + (role.direction != 0) + fit;
    } else if (is_figure && th_count_words_in(&words, "test") && role.direction != 0) {
        role.as_score =
            1 + (th_count_words_in(&words, LOSS) > 0); /* where no data is held out but this */
    } else if (is_figure) {
        role.as_loss = fit;
    }
    return role;
}
