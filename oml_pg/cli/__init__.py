"""The `oml-pg` command."""
