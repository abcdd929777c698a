/* A safetensors file. The tensors of one that is accepted must lie inside it. */
#include "formats/safetensors.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *file = (const char *)data;
    th_tensors tensors = {0};
    th_error error;
    uint64_t head_bytes = 0;
    if (size >= 8 && th_safetensors_head_bytes(file, size, &head_bytes, &error) &&
        th_safetensors_read_head(file, head_bytes, size, &tensors, &error)) {
        require(th_tensors_bytes(&tensors) == size - head_bytes);
        for (const th_stored *each = tensors.items;
             tensors.count > 0 && each < tensors.items + tensors.count; each++) {
            require(each->bytes == th_tensor_bytes(&each->tensor));
            require(each->offset <= size - head_bytes - each->bytes);
        }
    }
    th_tensors_free(&tensors);
    return 0;
}
