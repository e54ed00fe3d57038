"""Attribution, stated in SQL, and the engines that run it.

`sql/rules` is for both engines. `sql/duckdb` and `sql/spark` only choose what to count, and what to keep.
`sql/files` hands the rules the units of an analyst's file.
"""
