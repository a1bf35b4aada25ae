"""The HTTP service and its page.

`app` builds and runs it from `settings`, and `first_token` lets its own user in. A request passes
`middleware` and reaches one of the `routes`; `access` finds its caller, and decides what that
caller may see. Routes read bodies through `uploads`, within `limits`, and do blocking work in
the `pools` of the `runtime`. `runner` runs jobs, `problems` words errors and warnings, and
`monitoring` keeps the metrics and logs. The browser's files are in `page/`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
