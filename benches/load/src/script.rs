//! The commands to send: one template, with the client and the time filled in.

/// Each placeholder is as wide as its value, so a command is patched in place.
const CLIENT: &str = "<client>";
const NOW: &str = "<seconds.mmm.>";

pub struct Script {
    command: Vec<u8>,
    client_offsets: Vec<usize>,
    now_offsets: Vec<usize>,
    clients: Vec<u64>,
    random: fastrand::Rng,
    start_ms: u64,
    step_ms: f64,
    sent: usize,
}

/// The cluster slot of a client's keys, whose hash tag is the first in `template`.
pub fn slot(template: &str, client: u64) -> u16 {
    let tag = template.split(['{', '}']).nth(1).unwrap_or_default();
    let tag = tag.replace(CLIENT, &format!("{client:08}"));
    crc16::State::<crc16::XMODEM>::calculate(tag.as_bytes()) % 16384
}

impl Script {
    pub fn new(template: &str, clients: Vec<u64>, start_ms: u64, step_ms: f64) -> Self {
        let template = template.replace("<now>", NOW);
        let words: Vec<_> = template.split_whitespace().collect();
        let mut command = format!("*{}\r\n", words.len());
        for word in words.iter().map(|word| word.replace("<space>", " ")) {
            command += &format!("${}\r\n{word}\r\n", word.len());
        }
        let offsets = |marker| command.match_indices(marker).map(|(at, _)| at).collect();
        Self {
            client_offsets: offsets(CLIENT),
            now_offsets: offsets(NOW),
            command: command.into_bytes(),
            clients,
            random: fastrand::Rng::new(),
            start_ms,
            step_ms,
            sent: 0,
        }
    }

    /// Every client comes once per pass, in a new order, so that counts are exact and the server's
    /// memory is not read in the order in which it was allocated.
    pub fn next(&mut self) -> &[u8] {
        let place = self.sent % self.clients.len();
        let drawn = self.random.usize(place..self.clients.len());
        self.clients.swap(place, drawn);
        for &at in &self.client_offsets {
            write_digits(&mut self.command[at..][..CLIENT.len()], self.clients[place]);
        }
        for &at in &self.now_offsets {
            let now = self.start_ms + (self.sent as f64 * self.step_ms) as u64;
            let (seconds, fraction) = self.command[at..][..NOW.len()].split_at_mut(10);
            write_digits(seconds, now / 1000);
            write_digits(fraction, now % 1000);
            fraction[0] = b'.';
        }
        self.sent += 1;
        &self.command
    }
}

fn write_digits(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}
