#include "formats/secrets.h"

#include <trainhooks/hook_support.h>

#include "formats/words.h"
#include "system/text.h"

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
#define ALWAYS "*password*, passwd, pwd, passphrase, *secret*, credential*"
#define AS_LAST_WORD                                                                               \
    "*token, key, *apikey, accesskey, privatekey, wandbkey, pass, dbpass, pw, auth, "              \
    "authorization, bearer, cookie, sig, signature, sas, pat, webhook"
#define AFTER_LAST_WORD "id, value, str, string, url, read, write"
#define KEYS "key, keys, token, tokens"
/* Beside one of these, a key or token is a secret wherever it stands in the name. */
#define ISSUERS "api, access, auth, private, license, hf, hub, huggingface, wandb, github, openai"
/* Tokens of a vocabulary, keys into data, and passes over it. */
#define HARMLESS                                                                                   \
    "pad, eos, bos, unk, sep, cls, mask, special, start, end, stop, eot, eod, per, max, min, "     \
    "num, "                                                                                        \
    "class, placeholder, initializer, image, img, text, label, target, input, output, prompt, "    \
    "response, question, answer, sort, metric, data, dataset, column, feature, cache, monitor, "   \
    "forward, backward"

enum {
    SHORTEST_KEY = 16 /* after its prefix */
};

static bool has_issued_key(const th_words *words, bool is_number) {
    for (size_t i = 1; i < words->count; i++) {
        const char *first = words->items[i - 1];
        const char *second = words->items[i];
        if (is_number ? i + 1 == words->count && th_matches(ISSUERS, first) &&
                            th_matches("key, token", second)
                      : (th_matches(ISSUERS, first) && th_matches(KEYS, second)) ||
                            (th_matches(KEYS, first) && th_matches(ISSUERS, second))) {
            return true;
        }
    }
    return false;
}

bool th_names_secret(const char *name, size_t length, bool is_number) {
    th_words words = th_words_of(name, length);
    if (th_count_words_in(&words, ALWAYS) > 0 || has_issued_key(&words, is_number)) {
        return true;
    }
    size_t count = words.count;
    count -= count > 1 && th_matches(AFTER_LAST_WORD, words.items[count - 1]);
    return !is_number && count > 0 && th_matches(AS_LAST_WORD, words.items[count - 1]) &&
           !(count > 1 && th_matches(HARMLESS, words.items[count - 2]));
}

static bool is_known_key(const char *word, size_t length) {
    static const char *const prefixes[] = {"hf_",         "sk-",    "ghp_",      "gho_",  "ghs_",
                                           "github_pat_", "glpat-", "xoxb-",     "xoxp-", "AKIA",
                                           "ASIA",        "AIza",   "wandb_v1_", "eyJ"};
    for (size_t i = 0; i < sizeof prefixes / sizeof prefixes[0]; i++) {
        size_t start = strlen(prefixes[i]);
        if (strncmp(word, prefixes[i], start) != 0) {
            continue;
        }
        /* A name such as hf_wikitext_103_baseline has only short parts. */
        for (size_t part = 0; start < length; start += part + 1) {
            part = strspn(word + start, WORD);
            part = strcspn(word + start, "_-") < part ? strcspn(word + start, "_-") : part;
            if (part >= SHORTEST_KEY) {
                return true;
            }
        }
    }
    return false;
}

/* Adds "://", and masks up to the last @ before the path. Returns where the text goes on. */
static const char *add_login(th_buffer *out, const char *text) {
    const char *start = text + strlen("://");
    size_t host = strcspn(start, "/ \t\n");
    const char *at = memrchr(start, '@', host);
    const char *colon = memchr(start, ':', host);
    /* A colon with no port after it begins a password, and that may hold a slash. */
    if (!at && colon && colon + 1 + strspn(colon + 1, "0123456789") < start + host) {
        at = memrchr(start, '@', strcspn(start, " \t\n"));
    }
    th_buffer_add_text(out, at ? "://" TH_MASK : "://");
    return at ? at : start;
}

/* `text` follows a secret's name. Returns where the text goes on. */
static const char *add_value(th_buffer *out, const char *text, bool follows_space) {
    size_t gap = strspn(text, "\"' \t=:");
    if (gap == 1 && strchr("\"'", text[0]) && text[1] == ',') { /* ['--token', 'abc'] */
        gap = 2 + strspn(text + 2, "\"' ");
    }
    bool is_assigned = memchr(text, '=', gap) || memchr(text, ':', gap);
    if (gap == 0 || !(is_assigned || follows_space) || strncmp(text, "://", 3) == 0) {
        return text;
    }
    th_buffer_add(out, text, gap);
    const char *value = text + gap;
    const char quote[] = {value[-1], '\0'};
    if (strncmp(value, "Bearer ", 7) == 0 || strncmp(value, "Basic ", 6) == 0) {
        value = strchr(value, ' ') + 1;
    }
    size_t length = strcspn(value, strchr("\"'", quote[0]) ? quote : "&;, \t\n\"'})");
    th_buffer_add_text(out, length > 0 ? TH_MASK : "");
    return value + length;
}

/* The length of "user:password" in user:password@host, or 0. */
static size_t bare_login_length(const char *text, size_t user) {
    size_t password = text[user] == ':' ? strcspn(text + user + 1, "@/: \t\n\"',") : 0;
    const char *at = text + user + 1 + password;
    /* image:tag@sha256:... is no login. */
    return password > 0 && at[0] == '@' && strncmp(at, "@sha256:", 8) != 0 ? (size_t)(at - text)
                                                                           : 0;
}

void th_add_masked(th_buffer *out, const char *text) {
    while (*text) {
        size_t length = strspn(text, WORD);
        if (strncmp(text, "://", 3) == 0) {
            text = add_login(out, text);
        } else if (length == 0) {
            th_buffer_add(out, text++, 1);
        } else if (bare_login_length(text, length) > 0) {
            th_buffer_add_text(out, TH_MASK);
            text += bare_login_length(text, length);
        } else if (is_known_key(text, length)) {
            th_buffer_add_text(out, TH_MASK);
            text += strspn(text, WORD ".");
        } else {
            bool takes_next = text[0] == '-' || strncmp(text, "Bearer ", 7) == 0;
            th_buffer_add(out, text, length);
            text = th_names_secret(text, length, false) ? add_value(out, text + length, takes_next)
                                                        : text + length;
        }
    }
}

void th_mask_addresses(char *text, size_t room) {
    if (!strstr(text, "://")) {
        return;
    }
    th_buffer masked = {0};
    for (char *word = text; *word;) {
        size_t length = strcspn(word + 1, " \t\n") + 1;
        char next = word[length];
        word[length] = '\0';
        if (strstr(word, "://")) {
            th_add_masked(&masked, word);
        } else {
            th_buffer_add_text(&masked, word);
        }
        word += length;
        *word = next;
    }
    th_format(text, room, "%s", th_buffer_text(&masked));
    th_buffer_free(&masked);
}
