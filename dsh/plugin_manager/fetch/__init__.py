"""From directories, repositories, URLs and catalogs to wheels that the profile keeps."""
