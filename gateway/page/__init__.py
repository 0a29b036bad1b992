"""The audit page: a read-only view of the trail, rendered on the server.

    app ─► source ─► views ─► charts, render ─► templates/
     └───► chain, which verifies in the background

The script in static/ only fetches the same URL again and patches in what differs.
"""
