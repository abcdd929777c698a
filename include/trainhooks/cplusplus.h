/* TH_OPTIONS and TH_TENSOR for C++, whose initialisers take less than C's. <trainhooks.h> includes
 * this; its names are for those two macros alone. */
#ifndef TRAINHOOKS_CPLUSPLUS_H
#define TRAINHOOKS_CPLUSPLUS_H

#include "options.h"
#include "state.h"

#ifdef __cplusplus
extern "C++" {
namespace th_detail {

/* Assigning to a field sets that option and gives the maker back. So the options can come in any
 * order, and temporary strings last as long as the statement. */
struct options_maker {
    template <class Value>
    struct field {
        options_maker &maker;
        Value &value;

        options_maker &operator=(Value given) {
            value = given;
            return maker;
        }
    };

    th_options made = {};
#define TH_OPTION(name, type, fallback, help) field<TH_FIELD_##type> name{*this, made.name};
#define TH_CHOICES(name, ...)
#include "options.def"
#undef TH_CHOICES
#undef TH_OPTION

    options_maker &begin() {
        made.size = sizeof made;
        return *this;
    }
};

/* Takes an integer of any type, where braces would refuse to narrow it. */
template <class Integer>
struct any_integer {
    Integer value = 0;

    any_integer() = default;
    template <class Given>
    any_integer(Given given) : value(static_cast<Integer>(given)) {
    }
};

/* The fields of th_tensor, in its layout. */
struct tensor_fields {
    size_t size TH_ZERO;
    const char *name TH_ZERO;
    th_dtype dtype TH_ZERO;
    any_integer<int> ndim TH_ZERO;
    any_integer<size_t> shape[TH_MAX_DIMENSIONS] TH_ZERO;
    void *data TH_ZERO;
    bool per_rank TH_ZERO;
    bool training_only TH_ZERO;
    any_integer<size_t> global_shape[TH_MAX_DIMENSIONS] TH_ZERO;
    any_integer<size_t> offset[TH_MAX_DIMENSIONS] TH_ZERO;
    bool frozen TH_ZERO;
    bool late TH_ZERO;
    bool on_host TH_ZERO;
    bool left_out TH_ZERO;
};

inline th_tensor tensor_of(const tensor_fields &fields) {
    static_assert(sizeof(tensor_fields) == sizeof(th_tensor), "the two must have the same fields");
    th_tensor tensor;
    __builtin_memcpy(static_cast<void *>(&tensor), &fields, sizeof tensor);
    return tensor;
}

} // namespace th_detail
}

/* Each round turns `maker, .a = 1, .b = 2` into `((maker.a = 1).b = 2)`, for eight options. */
#define TH_SET_EIGHT(m, a, b, c, d, e, f, g, h, ...) ((((((((m a)b)c)d)e)f)g)h), __VA_ARGS__
#define TH_SET_ROUND(...) TH_SET_EIGHT(__VA_ARGS__, , , , , , , , , )
#define TH_SET_ROUNDS(...) TH_SET_ROUND(TH_SET_ROUND(TH_SET_ROUND(TH_SET_ROUND(__VA_ARGS__))))
#define TH_SET_ALL(...) TH_SET_ROUNDS(TH_SET_ROUNDS(TH_SET_ROUNDS(__VA_ARGS__)))
#define TH_MADE_BY(maker, ...) static_cast<const th_options &>(th_options((maker).made))
#define TH_MADE(...) TH_MADE_BY(__VA_ARGS__)

#undef TH_OPTIONS
#define TH_OPTIONS(...) TH_MADE(TH_SET_ALL(th_detail::options_maker().begin(), __VA_ARGS__))

#undef TH_TENSOR
#define TH_TENSOR(...)                                                                             \
    static_cast<const th_tensor &>(                                                                \
        th_detail::tensor_of(TH_STRUCT(th_detail::tensor_fields, __VA_ARGS__)))

#endif
#endif
