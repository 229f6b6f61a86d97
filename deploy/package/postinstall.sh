#!/bin/sh
# Nothing is enabled or started. An agent that already runs becomes the new one.
# systemctl fails where there is no systemd, as in an image that is being built.
systemctl daemon-reload 2>/dev/null && systemctl try-restart ipoib-agent.service
exit 0
