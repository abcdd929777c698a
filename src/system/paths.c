#include "system/paths.h"

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "system/address.h"
#include "system/text.h"

#define QUOTES "\"'"

static bool expand_home(th_path *path, th_error *error) {
    char user[256];
    char memory[16384];
    struct passwd entry;
    struct passwd *found = NULL;
    size_t length = strcspn(path->text, "/");
    th_format(user, sizeof user, "%.*s", (int)length - 1, path->text + 1);
    if (user[0]) {
        getpwnam_r(user, &entry, memory, sizeof memory, &found);
    }
    const char *home = user[0] ? NULL : getenv("HOME");
    home = found ? found->pw_dir : home;
    if (!home || !home[0]) {
        return th_set_error(error, "the home folder of ~%s is unknown; give the whole path", user);
    }
    th_path typed = *path;
    th_format(path->text, sizeof path->text, "%s%s", home, typed.text + length);
    return true;
}

bool th_clean_path(const char *typed, th_path *path, th_error *error) {
    char *text = th_copy_trimmed(typed);
    th_format(path->text, sizeof path->text, "%s", text ? text : "");
    free(text);
    th_path literal = *path;
    th_unquote(path->text);
    size_t length = strlen(path->text);
    if (length == 0 || strchr(QUOTES, path->text[0]) || strchr(QUOTES, path->text[length - 1])) {
        return th_set_error(error, "it has a stray quote, or is empty; give a path, like runs/mlp");
    }
    if (path->text[0] == '$') {
        return th_set_error(error, "no shell has replaced its variable; give the path itself");
    }
    if (path->text[0] == '~' && !expand_home(path, error)) {
        return false;
    }
    if (strcmp(path->text, literal.text) != 0 && th_is_folder(literal.text) &&
        !th_exists(path->text)) {
        return th_set_error(error, "a folder has that very name; move it to %s, or put ./ in front",
                            path->text);
    }
    for (length = strlen(path->text); length > 1 && path->text[length - 1] == '/'; length--) {
        path->text[length - 1] = '\0';
    }
    return true;
}

th_path th_parent_of(const char *path) {
    th_path parent = {""};
    const char *slash = strrchr(path, '/');
    th_format(parent.text, sizeof parent.text, "%.*s", slash ? (int)(slash - path) : 0, path);
    return parent;
}

th_path th_place_of(const char *path) {
    th_path whole = th_absolute(path);
    th_path place = {""};
    if (th_is_address(path)) {
        th_format(place.text, sizeof place.text, "%s", path);
        return place;
    }
    char *rest = NULL;
    for (char *name = strtok_r(whole.text, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        th_path next;
        th_format(next.text, sizeof next.text, "%s/%s", place.text, name);
        if (!realpath(next.text, place.text)) {
            place = next;
        }
        if (strcmp(name, ".") == 0 && strcmp(place.text, next.text) == 0) {
            *strrchr(place.text, '/') = '\0';
        }
    }
    return place;
}

bool th_is_same_place(const char *left, const char *right) {
    return strcmp(th_place_of(left).text, th_place_of(right).text) == 0;
}
