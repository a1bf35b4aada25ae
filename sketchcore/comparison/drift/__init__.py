"""Alarms on a stream of sketches.

`references` says what each window is held against. `column_checks`, `pair_checks`, `table_checks`
and `quality` measure the windows, `limits` learns from the reference how far each measure may go,
and `runs` turns what goes further into `reasons`, as `records`. `history` is the way in.
"""
