find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(text_libraries REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc libxxhash)
pkg_check_modules(compression REQUIRED IMPORTED_TARGET GLOBAL libzstd zlib)
pkg_check_modules(picture_libraries REQUIRED IMPORTED_TARGET libjpeg libpng)

shale_layer(data
  SOURCES
    batches.cpp dataset.cpp layouts.cpp masker.cpp mixture.cpp placement.cpp progress.cpp row_bytes.cpp row_encoder.cpp
    row_fitter.cpp row_sorter.cpp shared_stores.cpp source_rows.cpp threads.cpp tokenize.cpp
    chat/jinja/builtins.cpp chat/jinja/filters.cpp chat/jinja/functions.cpp chat/jinja/lexer.cpp chat/jinja/parser.cpp
    chat/jinja/predicates.cpp chat/jinja/template.cpp chat/jinja/text.cpp chat/jinja/value.cpp
    chat/chat_template.cpp chat/coverage.cpp chat/sources.cpp chat/turns.cpp
    formats/byte_source.cpp formats/formats.cpp formats/json_rows.cpp formats/parquet.cpp formats/plain_text.cpp
    formats/records.cpp formats/tables.cpp formats/text_reader.cpp
    pictures/bitmap.cpp pictures/jpeg.cpp pictures/picture.cpp pictures/placeholders.cpp pictures/png.cpp
    pictures/processor.cpp pictures/resize.cpp
    rows/classes.cpp rows/content.cpp rows/conversation.cpp rows/fields.cpp rows/text_pairs.cpp rows/token_lists.cpp
    store/cache.cpp store/draft.cpp store/picture_list.cpp store/stamps.cpp store/token_store.cpp
    tokenizer/added_tokens.cpp tokenizer/bpe.cpp tokenizer/pre_tokenizers.cpp tokenizer/regex.cpp
    tokenizer/decoder.cpp tokenizer/normalizers.cpp tokenizer/rewrite.cpp tokenizer/word_piece.cpp
    tokenizer/tokenizer.cpp tokenizer/tokenizer_file.cpp tokenizer/unicode.cpp
  USES runtime io
  LIBRARIES OpenMP::OpenMP_CXX PkgConfig::compression PkgConfig::picture_libraries PkgConfig::text_libraries)
# A fused multiply and add would round a weight otherwise than Pillow does.
set_source_files_properties(pictures/picture.cpp pictures/resize.cpp
                            PROPERTIES COMPILE_OPTIONS "-O3;-march=${SHALE_ARCH};-ffp-contract=off")
add_subdirectory(parquet)
