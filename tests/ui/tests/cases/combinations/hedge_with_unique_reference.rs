struct Client;

impl Client {
    #[resilience::hedge]
    async fn read(&mut self, buffer: &mut Vec<u8>) -> Result<(), resilience::Error> {
        buffer.clear();
        Ok(())
    }
}

fn main() {}
