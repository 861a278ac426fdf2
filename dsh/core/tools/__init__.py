"""Tool definitions and the pipeline that every call passes."""
