#include "system/address.h"

#include <stdlib.h>

#include "system/text.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

enum {
    MOST_BYTES = 700 /* S3 takes 1024 for an object's whole name */
};

static const struct {
    const char *typed;
    const char *scheme;
} schemes[] = {{"s3", "s3"},  {"s3a", "s3"}, {"gs", "gs"},
               {"gcs", "gs"}, {"az", "az"},  {"azure", "az"}};

/* Such as s3://bucket/run, or s3:/bucket/run as Python's Path leaves it. */
static bool has_scheme(const char *text) {
    size_t length = strspn(text, LETTERS DIGITS "+-._:");
    return strstr(text, "://") ||
           (length > 1 && text[0] != '.' && text[length - 1] == ':' && text[length] == '/');
}

/* It goes by the text and not by rclone's configuration, which a new machine may lack. The folders
 * lr:0.1 and run-12:30 stay folders. */
static bool has_remote(const char *text) {
    size_t length = strspn(text, LETTERS DIGITS "-_");
    if (length < 2 || th_is_digit(text[0]) || text[length] != ':') {
        return false;
    }
    const char *bucket = text + length + 1;
    const char *word = bucket + strspn(bucket, DIGITS "-_");
    th_path first;
    th_format(first.text, sizeof first.text, "%.*s", (int)strcspn(text, "/"), text);
    return (strspn(bucket, LETTERS) > 0 || strspn(word, LETTERS) > 2) && !th_exists(first.text);
}

/* Such as :s3,access_key_id=KEY:bucket. */
static bool is_connection_string(const char *text) {
    size_t length = strspn(text, LETTERS DIGITS "-_");
    const char *end = strchr(text, ':');
    return (text[0] == ':' && strchr(text + 1, ':')) ||
           (text[length] == ',' && end && memchr(text, '=', (size_t)(end - text)) &&
            !memchr(text, '/', (size_t)(strchr(text, '=') - text)));
}

bool th_is_address(const char *typed) {
    const char *text = typed ? th_skip_spaces(typed) : "";
    text += strspn(text, "\"'");
    return has_scheme(text) || has_remote(text) || is_connection_string(text);
}

static const char *scheme_of(const char *name) {
    for (size_t i = 0; i < TH_COUNT_OF(schemes); i++) {
        if (th_is_word(name, schemes[i].typed)) {
            return schemes[i].scheme;
        }
    }
    return NULL;
}

/* Returns false for a path that stores would not agree on. */
static bool add_path(th_buffer *address, char *path) {
    size_t start = address->length;
    char *rest = NULL;
    for (char *name = strtok_r(path, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        if (strcmp(name, "..") == 0 || strpbrk(name, "\t\r\n\\\"") || name[0] == '$') {
            return false;
        }
        if (strcmp(name, ".") != 0) {
            th_buffer_print(address, "%s%s", address->length > start ? "/" : "", name);
        }
    }
    return address->length > start && address->length <= MOST_BYTES &&
           th_is_utf8(th_buffer_text(address)) && address->data[address->length - 1] != '\'';
}

static bool clean_trimmed(char *text, th_path *address, th_error *error) {
    bool is_remote = !has_scheme(text);
    bool holds_settings = is_connection_string(text);
    char *path = strchr(text, ':');
    *path++ = '\0';
    path += strspn(path, "/");
    const char *scheme = scheme_of(text);
    if (!is_remote && !scheme && !holds_settings) {
        return th_set_error(error,
                            "\"%.40s://...\" is of a kind that is not supported; give s3://, gs:// "
                            "or az://, an rclone remote like remote:bucket/run, or a path",
                            text);
    }
    if (holds_settings || strcspn(path, "@:") < strcspn(path, "/") || strchr(path, '?')) {
        return th_set_error(error, "holds a login or settings; put them in the environment or in "
                                   "rclone's configuration, and give one like s3://bucket/run");
    }
    th_buffer whole = {0};
    th_buffer_print(&whole, is_remote ? "%s:" : "%s://", is_remote ? text : scheme);
    th_set_error(error, "\"%s%.200s\" has no usable bucket and path; give one like s3://bucket/run",
                 th_buffer_text(&whole), path);
    bool ok = add_path(&whole, path);
    th_format(address->text, sizeof address->text, "%s", th_buffer_text(&whole));
    th_buffer_free(&whole);
    return ok;
}

bool th_clean_address(const char *typed, th_path *address, th_error *error) {
    char *text = th_copy_trimmed(typed);
    if (!text) {
        return th_set_error(error, "can't be read for lack of memory");
    }
    th_unquote(text);
    bool ok = clean_trimmed(text, address, error);
    free(text);
    return ok;
}
