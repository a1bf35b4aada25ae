"""The HTTP service and its page.

`app` builds and runs it from `settings`. A request passes `middleware`, which finds its caller
(`access`), and reaches one of the `routes`. These read bodies through `uploads`, within `limits`,
and do blocking work in the `pools` of the `runtime`. `redaction` decides what a site sees of the
others. `runner` runs jobs, `problems` words errors and warnings, and `monitoring` keeps the metrics
and logs. The browser's files are in `page/`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
