/* Each function does a library's usual job, and gives zero if the result is right. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>
#include <libxml/parser.h>
#include <png.h>
#include <sqlite3.h>
#include <zlib.h>

enum { SIDE = 64, GREY = 100 };

typedef unsigned char Pixels[SIDE * SIDE];

int zlib_round_trip(const char *unused) {
    Pixels plain, packed, again;
    uLongf packed_size = sizeof packed, size = sizeof again;
    memset(plain, GREY, sizeof plain);
    return compress(packed, &packed_size, plain, sizeof plain) != Z_OK
        || uncompress(again, &size, packed, packed_size) != Z_OK
        || memcmp(plain, again, sizeof plain);
}

int png_round_trip(const char *unused) {
    Pixels plain, packed, again;
    png_alloc_size_t size = sizeof packed;
    png_image written = {.version = PNG_IMAGE_VERSION, .width = SIDE, .height = SIDE};
    png_image read = {.version = PNG_IMAGE_VERSION};
    memset(plain, GREY, sizeof plain);
    return !png_image_write_to_memory(&written, packed, &size, 0, plain, 0, NULL)
        || !png_image_begin_read_from_memory(&read, packed, size)
        || !png_image_finish_read(&read, NULL, again, 0, NULL)
        || memcmp(plain, again, sizeof plain);
}

int jpeg_round_trip(const char *unused) {
    unsigned char line[SIDE], *rows[] = {line}, *packed = NULL;
    unsigned long size = 0;
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct writer = {.err = jpeg_std_error(&errors)};
    struct jpeg_decompress_struct reader = {.err = &errors};

    jpeg_create_compress(&writer);
    jpeg_mem_dest(&writer, &packed, &size);
    writer.image_width = writer.image_height = SIDE;
    writer.input_components = 1;
    writer.in_color_space = JCS_GRAYSCALE;
    jpeg_set_defaults(&writer);
    jpeg_start_compress(&writer, TRUE);
    memset(line, GREY, sizeof line);
    while (writer.next_scanline < SIDE) jpeg_write_scanlines(&writer, rows, 1);
    jpeg_finish_compress(&writer);
    jpeg_destroy_compress(&writer);

    memset(line, 0, sizeof line);
    jpeg_create_decompress(&reader);
    jpeg_mem_src(&reader, packed, size);
    jpeg_read_header(&reader, TRUE);
    jpeg_start_decompress(&reader);
    while (reader.output_scanline < SIDE) jpeg_read_scanlines(&reader, rows, 1);
    jpeg_destroy_decompress(&reader);
    free(packed);
    return abs(line[0] - GREY) > 2;
}

static int differs(const char *xml, const char *expected) {
    int options = XML_PARSE_NOENT | XML_PARSE_NOERROR | XML_PARSE_NOWARNING;
    xmlDocPtr document = xmlReadMemory(xml, strlen(xml), NULL, NULL, options);
    xmlChar *text = document ? xmlNodeGetContent(xmlDocGetRootElement(document)) : NULL;
    int result = !text || strcmp((const char *)text, expected);
    xmlFree(text);
    xmlFreeDoc(document);
    return result;
}

int xml_is_parsed(const char *unused) {
    return differs("<!DOCTYPE a [<!ENTITY e 'two'>]><a>one <b>&e;</b></a>", "one two");
}

/* Without the C library's modules for iconv, libxml2 reads this wave dash as a fullwidth tilde, or fails. */
int shift_jis_is_parsed(const char *unused) {
    return differs("<?xml version='1.0' encoding='Shift_JIS'?><a>\x81\x60</a>", "\xe3\x80\x9c");
}

int entity_reads_file(const char *path) {
    char xml[4096];
    snprintf(xml, sizeof xml, "<!DOCTYPE a [<!ENTITY e SYSTEM '%s'>]><a>&e;</a>", path);
    return differs(xml, "secret");
}

static int keep_number(void *number, int columns, char **values, char **names) {
    *(int *)number = atoi(values[0]);
    return 0;
}

int sqlite_sorts_in_memory(const char *unused) {
    const char *sql = "CREATE TABLE t AS WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)"
                      " SELECT i, random() AS r FROM n;"
                      "CREATE INDEX by_chance ON t(r);"
                      "SELECT sum(i) FROM (SELECT i FROM t ORDER BY r) WHERE date('now') > '2000'";
    sqlite3 *database;
    int sum = 0;
    int failed = sqlite3_open(":memory:", &database) || sqlite3_exec(database, sql, keep_number, &sum, NULL);
    sqlite3_close(database);
    return failed || sum != 500500;
}
