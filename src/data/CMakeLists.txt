find_package(OpenMP REQUIRED COMPONENTS CXX)
pkg_check_modules(text_libraries REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc libxxhash)
pkg_check_modules(compression REQUIRED IMPORTED_TARGET GLOBAL libzstd zlib)

shale_layer(data
  SOURCES
    batches.cpp dataset.cpp layouts.cpp mixture.cpp placement.cpp progress.cpp row_encoder.cpp row_fitter.cpp
    tokenize.cpp
    chat/jinja/builtins.cpp chat/jinja/lexer.cpp chat/jinja/parser.cpp chat/jinja/template.cpp chat/jinja/text.cpp
    chat/jinja/value.cpp chat/chat_template.cpp chat/coverage.cpp chat/sources.cpp chat/turns.cpp
    formats/byte_source.cpp formats/formats.cpp formats/json_rows.cpp formats/parquet.cpp formats/plain_text.cpp
    formats/text_reader.cpp
    store/cache.cpp store/draft.cpp store/shared_stores.cpp store/token_store.cpp
    tokenizer/added_tokens.cpp tokenizer/bpe.cpp tokenizer/pre_tokenizers.cpp tokenizer/regex.cpp
    tokenizer/decoder.cpp tokenizer/normalizers.cpp tokenizer/rewrite.cpp tokenizer/word_piece.cpp
    tokenizer/tokenizer.cpp tokenizer/tokenizer_file.cpp tokenizer/unicode.cpp
  USES runtime io
  LIBRARIES OpenMP::OpenMP_CXX PkgConfig::compression PkgConfig::text_libraries)
add_subdirectory(parquet)
