package sqltext

import (
	"slices"
	"strings"
	"sync"
)

func isHarmless(name string) bool {
	return slices.Contains(harmlessFunctions(), strings.TrimPrefix(name, "pg_catalog."))
}

// hasEffect reports whether a name may be that of one of PostgreSQL's own functions
// that take one argument and do more than read. Columns are seldom called so.
func hasEffect(name string) bool {
	starts := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	return slices.ContainsFunc([]string{"pg_", "lo_", "dblink", "brin_", "gin_clean_", "nextval", "setseed", "ts_stat"}, starts)
}

// harmlessFunctions are those of PostgreSQL's own that change nothing and read no file.
var harmlessFunctions = sync.OnceValue(func() []string {
	return strings.Fields(`
count sum avg min max every bool_and bool_or bit_and bit_or array_agg string_agg any_value mode percentile_cont percentile_disc
stddev stddev_pop stddev_samp variance var_pop var_samp corr covar_pop covar_samp regr_slope regr_intercept regr_r2 regr_count
row_number rank dense_rank percent_rank cume_dist ntile lag lead first_value last_value nth_value

abs ceil ceiling floor round trunc sign mod div power pow sqrt cbrt exp ln log log10 pi random gcd lcm width_bucket
sin cos tan asin acos atan atan2 degrees radians num_nulls num_nonnulls

length char_length character_length octet_length bit_length lower upper initcap btrim ltrim rtrim lpad rpad left right substr substring
position strpos overlay replace translate reverse repeat concat concat_ws format split_part starts_with ascii chr normalize is_normalized
md5 sha256 sha512 encode decode to_hex quote_ident quote_literal quote_nullable convert_from convert_to like_escape similar_to_escape
regexp_match regexp_matches regexp_replace regexp_count regexp_like regexp_substr regexp_split_to_array regexp_split_to_table string_to_array string_to_table

now clock_timestamp statement_timestamp transaction_timestamp timezone extract date_part date_trunc date_bin date age overlaps isfinite
make_date make_time make_timestamp make_timestamptz make_interval justify_days justify_hours justify_interval to_char to_date to_number to_timestamp

array_length array_lower array_upper array_dims array_append array_prepend array_cat array_remove array_replace array_position array_positions
array_to_string cardinality unnest generate_series generate_subscripts isempty int4range int8range numrange daterange tsrange tstzrange

to_json to_jsonb row_to_json array_to_json json_agg jsonb_agg json_object_agg jsonb_object_agg json_build_object jsonb_build_object
json_build_array jsonb_build_array json_array_length jsonb_array_length json_array_elements jsonb_array_elements json_array_elements_text
jsonb_array_elements_text json_each jsonb_each json_each_text jsonb_each_text json_object_keys jsonb_object_keys json_typeof jsonb_typeof
json_extract_path jsonb_extract_path json_extract_path_text jsonb_extract_path_text jsonb_set jsonb_insert jsonb_pretty jsonb_strip_nulls
jsonb_path_query jsonb_path_query_first jsonb_path_query_array jsonb_path_exists jsonb_path_match jsonb_to_record jsonb_to_recordset

to_tsvector to_tsquery plainto_tsquery phraseto_tsquery websearch_to_tsquery ts_rank ts_rank_cd ts_headline setweight gen_random_uuid

version current_database current_schema current_schemas pg_typeof format_type obj_description col_description to_regclass pg_size_pretty
pg_relation_size pg_table_size pg_indexes_size pg_total_relation_size pg_database_size pg_column_size
pg_get_indexdef pg_get_constraintdef pg_get_viewdef pg_get_expr pg_get_userbyid pg_table_is_visible`)
})
