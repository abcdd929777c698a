#include "system/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "system/files.h"
#include "system/text.h"

enum {
    PAGE_BYTES = 4096,
    HUGE_PAGE_BYTES = 2 << 20,
    MAX_FIGURES_BYTES = 1 << 20
};

bool th_read_figure(const char *path, const char *key, uint64_t *value) {
    th_buffer text = {0};
    th_buffer_add_text(&text, "\n");
    const char *found = NULL;
    if (th_read_file(path, MAX_FIGURES_BYTES, &text)) {
        char line_start[64];
        size_t length = th_format(line_start, sizeof line_start, "\n%s", key);
        found = strstr(th_buffer_text(&text), line_start);
        found = found ? th_skip_spaces(found + length) : NULL;
    }
    bool known = found && th_is_digit(*found);
    if (known) {
        *value = strtoull(found, NULL, 10);
    }
    th_buffer_free(&text);
    return known;
}

typedef struct cgroup_layout {
    const char *membership; /* what precedes the group's path in /proc/self/cgroup */
    const char *mount;
    const char *limit;
    const char *usage;
    const char *cache_keys[2];
} cgroup_layout;

static const cgroup_layout layouts[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", {"inactive_file ", "active_file "}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_inactive_file ", "total_active_file "}},
};

static uint64_t smaller(uint64_t left, uint64_t right) {
    return left < right ? left : right;
}

static uint64_t left_in_group(const cgroup_layout *layout, const char *folder) {
    /* Version 1 writes "no limit" as a number near 2^63. */
    const uint64_t no_limit = UINT64_C(1) << 62;
    uint64_t limit = 0;
    uint64_t usage = 0;
    if (!th_read_figure(th_join(folder, layout->limit).text, "", &limit) || limit >= no_limit ||
        !th_read_figure(th_join(folder, layout->usage).text, "", &usage)) {
        return UINT64_MAX;
    }
    for (size_t i = 0; i < TH_COUNT_OF(layout->cache_keys); i++) {
        uint64_t cache = 0;
        th_read_figure(th_join(folder, "memory.stat").text, layout->cache_keys[i], &cache);
        usage -= smaller(cache, usage);
    }
    return limit - smaller(usage, limit);
}

static uint64_t left_in_hierarchy(const char *root, const cgroup_layout *layout,
                                  const char *memberships) {
    const char *group = strstr(memberships, layout->membership);
    if (!group) {
        return UINT64_MAX;
    }
    group += strlen(layout->membership);
    th_path folder;
    th_format(folder.text, sizeof folder.text, "%s%s%.*s", root, layout->mount,
              (int)strcspn(group, "\n"), group);
    const char *top = folder.text + strlen(root) + strlen(layout->mount);
    uint64_t left = left_in_group(layout, folder.text);
    for (char *end = strrchr(folder.text, '/'); end && end >= top;
         end = strrchr(folder.text, '/')) {
        *end = '\0';
        left = smaller(left, left_in_group(layout, folder.text));
    }
    return left;
}

uint64_t th_cgroup_memory_left(const char *root) {
    th_path path;
    th_format(path.text, sizeof path.text, "%s/proc/self/cgroup", root);
    th_buffer memberships = {0};
    th_read_file(path.text, MAX_FIGURES_BYTES, &memberships);
    uint64_t left = UINT64_MAX;
    for (size_t i = 0; i < TH_COUNT_OF(layouts); i++) {
        left = smaller(left, left_in_hierarchy(root, &layouts[i], th_buffer_text(&memberships)));
    }
    th_buffer_free(&memberships);
    return left;
}

uint64_t th_memory_left(const char *root) {
    th_path path;
    th_format(path.text, sizeof path.text, "%s/proc/meminfo", root);
    uint64_t kibibytes = 0;
    bool known = th_read_figure(path.text, "MemAvailable:", &kibibytes);
    return smaller(known ? kibibytes * 1024 : UINT64_MAX, th_cgroup_memory_left(root));
}

char *th_map_memory(size_t bytes) {
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return NULL;
    }
    /* Huge pages fault in five times faster. After a fork, shared pages would fault once more. */
    madvise(memory, bytes, MADV_HUGEPAGE);
    madvise(memory, bytes, MADV_DONTFORK);
    return memory;
}

void th_prefer_huge_pages(void *memory, size_t bytes) {
    size_t head = -(uintptr_t)memory % PAGE_BYTES;
    if (bytes >= head + HUGE_PAGE_BYTES) {
        madvise((char *)memory + head, (bytes - head) / PAGE_BYTES * PAGE_BYTES, MADV_HUGEPAGE);
    }
}

void th_unmap(char *memory, size_t bytes) {
    if (memory) {
        munmap(memory, bytes);
    }
}

void th_copy_past_cache(char *destination, const char *source, size_t bytes) {
    size_t done = 0;
#ifdef __SSE2__
    /* memcpy does this only for copies larger than the cache. It can't know that many middling
     * tensors add up to one, and reads each line of the destination before it overwrites it. */
    enum {
        LINE = 64,
        WORTH_IT = 16384
    };
    if (bytes >= WORTH_IT) {
        done = -(uintptr_t)destination % LINE;
        memcpy(destination, source, done);
        for (; done + LINE <= bytes; done += LINE) {
            const __m128i *from = (const __m128i *)(const void *)(source + done);
            __m128i *to = (__m128i *)(void *)(destination + done);
            _mm_stream_si128(to, _mm_loadu_si128(from));
            _mm_stream_si128(to + 1, _mm_loadu_si128(from + 1));
            _mm_stream_si128(to + 2, _mm_loadu_si128(from + 2));
            _mm_stream_si128(to + 3, _mm_loadu_si128(from + 3));
        }
        _mm_sfence();
    }
#endif
    memcpy(destination + done, source + done, bytes - done);
}
