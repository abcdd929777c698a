/* The bytes of event records, safetensors heads and manifests. */
#include "formats/crc.h"
#include "formats/events.h"
#include "formats/manifest.h"
#include "formats/safetensors.h"
#include "harness.h"
#include "system/text.h"

CASE(checksum_is_crc32c) {
    assert_int_equal(th_crc(0, "123456789", 9), 0xE3069283);
    assert_int_equal(th_crc(th_crc(0, "1234", 4), "56789", 5), 0xE3069283);
}

CASE(scalar_record_has_the_bytes_that_tensorboard_writes) {
    th_buffer record = {0};
    th_value loss = {&TH_METRIC(.name = "loss"), 0.5};
    th_event_add_scalars(&record, (th_event_time){1, 1.0}, "", &loss, 1);
    json_t *hex = th_hex_text(record.data, record.length);
    assert_string_equal(json_string_value(hex),
                        "1a00000000000000129bd82d09000000000000f03f10012a0d0a0b"
                        "0a046c6f7373150000003f27f95db1");
    json_decref(hex);
    th_buffer_free(&record);
}

static bool reads_head(const char *json, uint64_t data_bytes, th_error *error) {
    th_buffer head = {0};
    th_tensors tensors = {0};
    th_buffer_add(&head, &(uint64_t){strlen(json)}, 8);
    th_buffer_add_text(&head, json);
    bool ok =
        th_safetensors_read_head(head.data, head.length, head.length + data_bytes, &tensors, error);
    th_tensors_free(&tensors);
    th_buffer_free(&head);
    return ok;
}

#define ENTRY(name, dtype, shape, offsets)                                                         \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

CASE(safetensors_heads_are_checked_before_use) {
    static const struct {
        const char *json;
        uint64_t data_bytes;
        const char *complaint;
    } rows[] = {
        {"{" ENTRY("w", "F32", "2", "0,8") "}", 7, "cut short in tensor \"w\""},
        {"{" ENTRY("w", "F32", "2", "0,8") "}", 9, "after its last tensor"},
        {"{" ENTRY("w", "F32", "2", "4,12") "}", 12, "hole"},
        {"{" ENTRY("v", "U8", "2", "0,2") "," ENTRY("w", "U8", "2", "1,3") "}", 3, "overlaps"},
        {"{" ENTRY("w", "F32", "3", "0,8") "}", 8, "\"w\" are not valid"},
        {"{" ENTRY("w", "f32", "2", "0,8") "}", 8, "not valid"},
        {"{" ENTRY("w", "F32", "-2", "0,8") "}", 8, "not valid"},
        {"{" ENTRY("w", "F32", "2.0", "0,8") "}", 8, "not valid"},
        {"{" ENTRY("w", "F32", "2", "8,0") "}", 8, "not valid"},
        {"{" ENTRY("w", "F4", "3", "0,1") "}", 1, "not valid"},
        {"{" ENTRY("w", "U8", "4294967296,4294967296", "0,0") "}", 0, "not valid"},
        {"{" ENTRY("w", "U8", "1,1,1,1,1,1,1,1,1", "0,1") "}", 1, "not valid"},
        {"{" ENTRY("w", "U8", "1", "0,1") "," ENTRY("w", "U8", "1", "0,1") "}", 1, "duplicate"},
        {"[]", 0, "not a JSON object"},
    };
    th_error error;
    for (size_t i = 0; i < TH_COUNT_OF(rows); i++) {
        assert_false(reads_head(rows[i].json, rows[i].data_bytes, &error));
        assert_has(error.message, rows[i].complaint);
    }
    assert_true(reads_head(
        "{" ENTRY("w", "F64", "", "0,8") "," ENTRY("none", "U8", "0,5", "0,0") "}", 8, &error));
    uint64_t head_bytes = 0;
    assert_false(th_safetensors_head_bytes((const char *)&(uint64_t){UINT64_MAX - 3}, 100,
                                           &head_bytes, &error));
}

static th_buffer manifest_text(const char *log_name) {
    th_data_file files[] = {{.kind = TH_STATE_FILE, .seal = {4096, 0xABCDEF01}},
                            {.kind = TH_FROZEN_FILE, .seal = {10, 1}, .twin_step = 3},
                            {.kind = TH_RANK_FILE, .rank = 1, .seal = {20, 2}}};
    th_manifest manifest = {
        .version = TH_FORMAT_VERSION,
        .point = {.step = 7, .hook_memory = json_object(), .logs = {.count = 1}},
        .ranks = 2,
        .scores = json_pack("{s:f}", "eval/loss", 0.1),
        .run = json_object()};
    snprintf(manifest.point.logs.items[0].name, sizeof manifest.point.logs.items[0].name, "%s",
             log_name);
    th_buffer text = {0};
    th_buffer_add(&manifest.files, files, sizeof files);
    th_manifest_write(&text, &manifest);
    th_manifest_free(&manifest);
    return text;
}

static th_verdict verdict_on(th_buffer *text) {
    th_manifest manifest;
    th_error error;
    th_verdict verdict = th_manifest_read(text->data, text->length, &manifest, &error);
    if (verdict == TH_SOUND) {
        assert_int_equal(th_find_data_file(&manifest, TH_STATE_FILE, 0)->seal.head_crc, 0xABCDEF01);
        assert_int_equal(th_find_data_file(&manifest, TH_RANK_FILE, 1)->seal.bytes, 20);
        assert_true(json_real_value(json_object_get(manifest.scores, "eval/loss")) == 0.1);
    }
    th_manifest_free(&manifest);
    return verdict;
}

CASE(no_changed_bit_of_a_manifest_goes_unnoticed) {
    th_buffer text = manifest_text("dllogger.json");
    assert_int_equal(verdict_on(&text), TH_SOUND);
    for (size_t bit = 0; bit < 8 * text.length; bit++) {
        unsigned char *byte = (unsigned char *)text.data + bit / 8;
        *byte ^= (unsigned char)(1U << bit % 8);
        assert_int_not_equal(verdict_on(&text), TH_SOUND);
        *byte ^= (unsigned char)(1U << bit % 8);
    }
    while (text.length-- > 0) {
        assert_int_equal(verdict_on(&text), TH_DAMAGED);
    }
    th_buffer_free(&text);
}

CASE(a_manifest_cannot_name_a_path_outside_the_folder) {
    th_buffer text = manifest_text("../../dllogger.json");
    assert_int_equal(verdict_on(&text), TH_DAMAGED);
    th_buffer_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(checksum_is_crc32c),
        TEST(scalar_record_has_the_bytes_that_tensorboard_writes),
        TEST(safetensors_heads_are_checked_before_use),
        TEST(no_changed_bit_of_a_manifest_goes_unnoticed),
        TEST(a_manifest_cannot_name_a_path_outside_the_folder),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
