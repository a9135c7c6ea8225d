"""Loopback fakes of an HLS server, and of an RTSP camera or hydrophone."""

import io
import re
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress

import av
import numpy as np


def _encode_stream(file, codec, samples, rate_hz):
    stream = file.add_stream(codec, rate_hz, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.array(samples, np.float32).reshape(1, -1), "flt", "mono")
    frame.rate, frame.pts = rate_hz, 0
    file.mux([*stream.encode(frame), *stream.encode(None)])


def encode_audio(samples, rate_hz, container, codec):
    content = io.BytesIO()
    with av.open(content, "w", container) as file:
        _encode_stream(file, codec, samples, rate_hz)
    return content.getvalue()


def create_hls_segments(samples, rate_hz, directory, duration_s=2):
    """Return (duration_s, content) pairs of MPEG-TS segments from FFmpeg's HLS muxer."""
    options = {"hls_time": str(duration_s), "hls_list_size": "0"}
    with av.open(str(directory / "source.m3u8"), "w", "hls", options) as file:
        _encode_stream(file, "aac", samples, rate_hz)
    entries = re.findall(r"#EXTINF:([\d.]+),\n(.+)", (directory / "source.m3u8").read_text())
    return [(float(duration_s), (directory / name).read_bytes()) for duration_s, name in entries]


class FakeHlsServer:
    """Serves Orcasound's layout. A segment whose content is None returns HTTP 404."""

    def __init__(self, segments, listed_count=None, ended=False):
        self.segments, self.listed_count, self.ended = segments, listed_count, ended
        self.start_time = self.latest_time = 1_700_000_000
        self.requested_paths = []

    def __call__(self, request):
        self.requested_paths.append(request.path)
        name = request.path.removeprefix(f"/hls/{self.start_time}/")
        if name == "/latest.txt":
            request.send_body(f"{self.latest_time}\n".encode())
        elif name == "live.m3u8":
            entries = enumerate(self.segments[: self.listed_count])
            lines = "".join(
                f"#EXTINF:{duration_s},\n{index}.ts\n" for index, (duration_s, _) in entries
            )
            header = "#EXTM3U\n#EXT-X-TARGETDURATION:10\n#EXT-X-MEDIA-SEQUENCE:0\n"
            content = f"{header}{lines}{'#EXT-X-ENDLIST' * self.ended}\n".encode()
            modified = request.date_time_string()
            request.start_response(Content_Length=len(content), Last_Modified=modified)
            request.wfile.write(content)
        else:
            request.send_body(self.segments[int(name[:-3])][1] if name[:-3].isdigit() else None)

    @property
    def playlist_path(self):
        return f"/hls/{self.start_time}/live.m3u8"


@contextmanager
def serve_rtsp(samples, rate_hz, dropped_packets=()):
    """Yield `HOST:PORT`. The server sends 16-bit audio in 50 ms packets, and then stalls."""
    packet_samples = rate_hz // 20
    sdp = (
        "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=sea\r\nt=0 0\r\n"
        f"m=audio 0 RTP/AVP 96\r\na=rtpmap:96 L16/{rate_hz}/1\r\na=control:audio\r\n"
    )
    responses = {
        "DESCRIBE": f"Content-Type: application/sdp\r\nContent-Length: {len(sdp)}\r\n\r\n{sdp}",
        "SETUP": "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
    }

    class RtspHandler(socketserver.StreamRequestHandler):
        def handle(self):
            method = None
            while method != "PLAY" and (header := b"".join(iter(self.read_line, b"")).decode()):
                method, sequence_number = header.split()[0], re.search(r"CSeq: (\d+)", header)[1]
                status_line = f"RTSP/1.0 200 OK\r\nCSeq: {sequence_number}\r\nSession: 1\r\n"
                self.wfile.write((status_line + responses.get(method, "\r\n")).encode())
            with suppress(ConnectionError):
                self.send_audio()
                self.rfile.read()

        def read_line(self):
            return self.rfile.readline().lstrip(b"\r\n")

        def send_audio(self):
            pcm = (samples * 32767).astype(">i2")
            for index in range(len(samples) // packet_samples):
                if index in dropped_packets:
                    continue
                audio = pcm[index * packet_samples :][:packet_samples].tobytes()
                packet = struct.pack(">BBHII", 0x80, 96, index, index * packet_samples, 1) + audio
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
                time.sleep(0.001)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RtspHandler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
