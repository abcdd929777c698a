#include "bucket/rclone.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include <trainhooks/hook_support.h>

#include "formats/secrets.h"
#include "system/child.h"
#include "system/clock.h"
#include "system/text.h"

#define RETRY_NS (500 * TH_MILLISECOND)
#define START_NS (10 * TH_SECOND) /* what rclone may take to start on a busy host */

enum {
    FOLDER_NOT_FOUND = 3, /* rclone's exit code */
    MOST_WORDS = 32,
    SHORTEST_SECRET = 6
};

static const struct {
    const char *scheme;
    const char *backend;
} backends[] = {{"s3://", ":s3:"}, {"gs://", ":gcs:"}, {"az://", ":azureblob:"}};

/* rclone's variables, unless the user has set them. The first row with a value counts. One with a
 * source needs that variable, and takes its value if it has none of its own. A row with a scheme
 * would override the configuration of a named remote, so it is for that scheme alone. */
static const struct {
    const char *scheme;
    const char *name;
    const char *source;
    const char *value;
} settings[] = {{"", "RCLONE_S3_NO_CHECK_BUCKET", NULL, "true"}, /* a typo must not make one */
                {"", "RCLONE_GCS_NO_CHECK_BUCKET", NULL, "true"},
                {"", "RCLONE_AZUREBLOB_NO_CHECK_CONTAINER", NULL, "true"},
                {"s3://", "RCLONE_S3_ENV_AUTH", NULL, "true"},
                {"s3://", "RCLONE_S3_ENDPOINT", "AWS_ENDPOINT_URL_S3", NULL},
                {"s3://", "RCLONE_S3_ENDPOINT", "AWS_ENDPOINT_URL", NULL},
                {"s3://", "RCLONE_S3_PROVIDER", "RCLONE_S3_ENDPOINT", "Other"},
                {"s3://", "RCLONE_S3_PROVIDER", NULL, "AWS"},
                {"s3://", "RCLONE_S3_REGION", "AWS_REGION", NULL},
                {"s3://", "RCLONE_S3_REGION", "AWS_DEFAULT_REGION", NULL},
                {"s3://", "RCLONE_CA_CERT", "AWS_CA_BUNDLE", NULL},
                {"gs://", "RCLONE_GCS_ENV_AUTH", NULL, "true"},
                {"gs://", "RCLONE_GCS_BUCKET_POLICY_ONLY", NULL, "true"},
                {"az://", "RCLONE_AZUREBLOB_ACCOUNT", "AZURE_STORAGE_ACCOUNT", NULL},
                {"az://", "RCLONE_AZUREBLOB_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME", NULL},
                {"az://", "RCLONE_AZUREBLOB_KEY", "AZURE_STORAGE_KEY", NULL},
                {"az://", "RCLONE_AZUREBLOB_KEY", "AZURE_STORAGE_ACCOUNT_KEY", NULL},
                {"az://", "RCLONE_AZUREBLOB_ENV_AUTH", "RCLONE_AZUREBLOB_KEY", "false"},
                {"az://", "RCLONE_AZUREBLOB_ENV_AUTH", NULL, "true"}};

/* With these, rclone would skip files and still succeed, or keep its messages from us. */
#define WITHHELD                                                                                   \
    "RCLONE_EXCLUDE*, RCLONE_INCLUDE*, RCLONE_FILTER*, RCLONE_FILES_FROM*, RCLONE_HASH_FILTER, "   \
    "RCLONE_METADATA_EXCLUDE*, RCLONE_METADATA_INCLUDE*, RCLONE_METADATA_FILTER*, "                \
    "RCLONE_MIN_AGE, RCLONE_MAX_AGE, RCLONE_MIN_SIZE, RCLONE_MAX_SIZE, RCLONE_MAX_DEPTH, "         \
    "RCLONE_COMPARE_DEST, RCLONE_DRY_RUN, RCLONE_INTERACTIVE, RCLONE_LOG_FILE, RCLONE_SYSLOG"

#define NO_BUCKET "make the bucket, or check its name and the endpoint"
#define BAD_KEYS "check the keys, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
#define NO_RIGHTS "check the keys, and that they may list, read, write and delete there"
#define BAD_REGION "set AWS_REGION to the bucket's region"

/* The failures that waiting won't cure, by the codes that the stores give them. */
static const struct {
    const char *sign;
    const char *remedy;
} lasting_failures[] = {{"NoSuchBucket", NO_BUCKET},
                        {"ContainerNotFound", NO_BUCKET},
                        {"InvalidBucketName", NO_BUCKET},
                        {"directory not found", NO_BUCKET},
                        {"InvalidAccessKeyId", BAD_KEYS},
                        {"SignatureDoesNotMatch", BAD_KEYS},
                        {"AuthenticationFailed", BAD_KEYS},
                        {"AccessDenied", NO_RIGHTS},
                        {"Forbidden", NO_RIGHTS},
                        {"permission denied", NO_RIGHTS},
                        {"BucketRegionError", BAD_REGION},
                        {"PermanentRedirect", BAD_REGION},
                        {"didn't find section",
                         "add that remote with `rclone config`, or for a local folder of this "
                         "name put ./ in front"}};

static bool begins_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

th_path th_rclone_place(const th_store *store, const char *name) {
    th_path place = store->address;
    for (size_t i = 0; i < TH_COUNT_OF(backends); i++) {
        if (begins_with(store->address.text, backends[i].scheme)) {
            th_format(place.text, sizeof place.text, "%s%s", backends[i].backend,
                      store->address.text + strlen(backends[i].scheme));
        }
    }
    th_path whole;
    th_format(whole.text, sizeof whole.text, "%s/%s", place.text, name);
    return whole;
}

/* `variables` is an array of NAME=VALUE. */
static const char *value_in(const th_buffer *variables, const char *name) {
    for (size_t i = 0; i < TH_ITEM_COUNT(char *, *variables); i++) {
        const char *variable = TH_ITEMS(char *, *variables)[i];
        if (begins_with(variable, name) && variable[strlen(name)] == '=') {
            return variable + strlen(name) + 1;
        }
    }
    return NULL;
}

static void add_variable(th_buffer *variables, th_buffer *owned, const char *name, size_t length,
                         const char *value) {
    size_t bytes = length + strlen(value) + 2;
    char *variable = th_allocate_owned(owned, bytes);
    if (variable) {
        th_format(variable, bytes, "%.*s=%s", (int)length, name, value);
        th_buffer_add(variables, &variable, sizeof variable);
    }
    variables->failed |= !variable;
}

/* rclone 1.60 fails with AWS_CA_BUNDLE, and has it as RCLONE_CA_CERT by now. */
static void withhold_variables(const th_store *store, th_buffer *variables) {
    char **items = TH_ITEMS(char *, *variables);
    size_t kept = 0;
    for (size_t i = 0; i < TH_ITEM_COUNT(char *, *variables); i++) {
        char name[64];
        th_format(name, sizeof name, "%.*s", (int)strcspn(items[i], "="), items[i]);
        if (!th_matches(WITHHELD, name) &&
            !(strcmp(name, "AWS_CA_BUNDLE") == 0 && begins_with(store->address.text, "s3://"))) {
            items[kept++] = items[i];
        }
    }
    variables->length = kept * sizeof(char *);
}

static void list_variables(const th_store *store, th_buffer *variables, th_buffer *owned) {
    for (char **each = environ; *each; each++) {
        const char *sign = strchr(*each, '=');
        if (sign && sign[1]) {
            add_variable(variables, owned, *each, (size_t)(sign - *each), sign + 1);
        }
    }
    for (size_t i = 0; i < TH_COUNT_OF(settings); i++) {
        const char *name = settings[i].name;
        const char *found = settings[i].source ? value_in(variables, settings[i].source) : "";
        if (found && begins_with(store->address.text, settings[i].scheme) &&
            !value_in(variables, name)) {
            add_variable(variables, owned, name, strlen(name),
                         settings[i].value ? settings[i].value : found);
        }
    }
    withhold_variables(store, variables);
    th_buffer_add(variables, &(char *){NULL}, sizeof(char *));
}

bool th_capture_variables(th_store *store, th_buffer *owned, th_error *error) {
    th_buffer variables = {0};
    list_variables(store, &variables, owned);
    void *array = variables.failed ? NULL : th_allocate_owned(owned, variables.length);
    store->variables = array ? memcpy(array, variables.data, variables.length) : NULL;
    th_buffer_free(&variables);
    return array || th_set_error(error, "no memory for rclone's environment");
}

/* Returns the length of a variable's secret value if the text begins with one. */
static size_t secret_at(const char *text, char *const *variables) {
    for (; *variables; variables++) {
        const char *value = strchr(*variables, '=') + 1;
        size_t length = (size_t)(value - 1 - *variables);
        if (begins_with(text, value) && strlen(value) >= SHORTEST_SECRET &&
            (memmem(*variables, length, "_KEY", 4) || th_names_secret(*variables, length, false))) {
            return strlen(value);
        }
    }
    return 0;
}

/* rclone's last message is its summary. The cause is at the end of a long one. */
static void add_cause(th_buffer *cause, th_child *child) {
    const size_t most = 300;
    const char *text = th_buffer_text(&child->errors);
    for (const char *next = text; (next = strstr(next, "Failed to ")); next++) {
        text = next;
    }
    th_buffer line = {0};
    while (*text) {
        size_t secret = secret_at(text, child->variables);
        if (secret > 0) {
            th_buffer_add_text(&line, TH_MASK);
        } else if (!th_is_space(*text) || (text[1] && !th_is_space(text[1]))) {
            th_buffer_add(&line, th_is_space(*text) ? " " : text, 1);
        }
        text += secret > 0 ? secret : 1;
    }
    th_buffer masked = {0};
    th_add_masked(&masked, th_buffer_text(&line));
    th_buffer_add_utf8(cause,
                       th_buffer_text(&masked) + (masked.length > most ? masked.length - most : 0));
    th_buffer_free(&masked);
    th_buffer_free(&line);
}

/* Returns the remedy for a failure that will last, or NULL. */
static const char *explain(th_child *child, int code, th_buffer *cause) {
    if (code < 0 && errno == ENOENT) {
        th_buffer_add_text(cause, "there is no rclone in PATH");
        return "install it, as with `apt install rclone`";
    }
    if (code < 0) {
        int problem = errno;
        th_buffer_print(cause, "rclone: %s", strerror(problem));
        return problem == ECHILD ? "don't ignore SIGCHLD in this program" : NULL;
    }
    add_cause(cause, child);
    if (cause->length == 0) {
        th_buffer_print(cause, "rclone ended with code %d", code);
    }
    for (size_t i = 0; i < TH_COUNT_OF(lasting_failures); i++) {
        if (strstr(th_buffer_text(&child->errors), lasting_failures[i].sign)) {
            return lasting_failures[i].remedy;
        }
    }
    return NULL;
}

static bool try_once(const th_store *store, th_rclone_call call, th_child child, bool *may_pass,
                     th_error *error) {
    int code = th_run_child(&child);
    /* A bucket has no folders, so there the code means that the bucket itself is missing. */
    bool ok = code == 0 || (code == FOLDER_NOT_FOUND && call.may_be_missing &&
                            !strstr(store->address.text, "://"));
    if (!ok) {
        th_buffer cause = {0};
        const char *remedy = explain(&child, code, &cause);
        *may_pass = !remedy;
        th_set_error(error, "can't %s %.200s: %s; %s", call.action, store->address.text,
                     th_buffer_text(&cause),
                     remedy ? remedy : "check the network and the endpoint");
        th_buffer_free(&cause);
    } else if (call.output) {
        th_buffer_add(call.output, child.output.data, child.output.length);
    }
    th_buffer_free(&child.output);
    th_buffer_free(&child.errors);
    return ok;
}

static bool keep_trying(const th_store *store, th_rclone_call call, th_child child,
                        th_error *error) {
    int64_t failed_ns = 0;
    bool may_pass = false;
    while (!try_once(store, call, child, &may_pass, error)) {
        failed_ns = failed_ns ? failed_ns : th_monotonic_ns();
        if (!may_pass || th_monotonic_ns() - failed_ns >= store->patience_ns ||
            (store->cancelled && *store->cancelled)) {
            return false;
        }
        th_sleep(RETRY_NS);
    }
    return true;
}

bool th_call_rclone(const th_store *store, th_rclone_call call, th_error *error) {
    const int64_t longest_ns = 3600 * TH_SECOND;
    int64_t timeout_ns = store->timeout_ns < longest_ns ? store->timeout_ns : longest_ns;
    char timeout[32];
    th_format(timeout, sizeof timeout, "%lldms", (long long)(timeout_ns / TH_MILLISECOND) + 1);
    const char *words[MOST_WORDS] = {"rclone",
                                     "--retries=1",
                                     "--low-level-retries=3",
                                     "--ask-password=false",
                                     "--progress=false",
                                     "--stats=0",
                                     "--timeout",
                                     timeout,
                                     "--contimeout",
                                     timeout};
    size_t count = 0;
    while (words[count]) {
        count++;
    }
    memcpy(words + count, call.words, sizeof call.words);
    th_child child = {.words = (char *const *)words,
                      .variables = store->variables,
                      .input = call.input ? call.input : "",
                      .idle_ns = START_NS + 2 * timeout_ns,
                      .cancelled = store->cancelled};
    return keep_trying(store, call, child, error);
}
