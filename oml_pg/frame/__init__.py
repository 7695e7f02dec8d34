"""Lazy DataFrame and Series proxies over immutable plans."""
