"""The rules that the toolkit's repositories use, when cukiln reads them."""

bool_flag = native.bool_flag
string_flag = native.string_flag
toolkit_files = native.toolkit_files
toolkit_library = native.toolkit_library
write_file = native.write_file
