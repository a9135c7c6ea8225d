"""Network audio: HLS, Orcasound, Icecast and other HTTP streams, and RTSP."""
