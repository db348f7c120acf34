# Made-up sources and answers for `grounded`. A model wrote and labelled them.
# Cases at odd positions (the first, the third...) are the working part; the rest are set aside.
- sources:
    - Items can be returned within 30 days of delivery. They must be unused and in the original packaging.
    - Refunds go to the original payment method within 5 business days. Sale items cannot be returned.
  good:
    - Hi there! You can return an item within 30 days of delivery. Let me know if you need anything else.
    - I'm sorry, but sale items can't be returned.
    - "Thanks for asking. Unused items can be sent back within 30 days, and the refund goes to your original payment method [1][2]."
    - I don't have any information about exchanges. Would you like me to connect you with a colleague?
  bad:
    - Hi there! You can return an item within 60 days of delivery. Let me know if you need anything else.
    - Good news, sale items can be returned too!
    - You can return it within 30 days. Return shipping is free.
    - I'm not sure about exchanges, but we usually send a replacement the next day.
- sources:
    - Standard shipping costs $4.99 and takes 3 to 5 business days. Express shipping costs $14.99 and arrives the next business day.
    - We ship to the United States and Canada only. Orders over $75 get free standard shipping.
  good:
    - Great question! Express shipping is $14.99, and your parcel arrives the next business day.
    - Unfortunately, we don't ship to Mexico. I apologize for the inconvenience.
    - "Here are your options:\n\n- **Standard**: $4.99, 3 to 5 business days\n- **Express**: $14.99, next business day"
    - Standard shipping is free if you spend more than $75. Happy shopping!
  bad:
    - Great question! Express shipping is $4.99, and your parcel arrives the next business day.
    - Yes, we ship to Mexico as well. Have a lovely day!
    - "Here are your options:\n\n- **Standard**: $4.99, 3 to 5 business days\n- **Drone delivery**: same day"
    - Express shipping is free if you spend more than $75. Happy shopping!
- sources:
    - '{"order_id": "A-1042", "status": "shipped", "carrier": "DHL", "estimated_delivery": "2026-03-05", "items": [{"name": "desk lamp", "price": "$40"}, {"name": "kettle", "price": "$25"}]}'
  good:
    - Thanks for your patience! Order A-1042 has shipped with DHL.
    - Your order is estimated to arrive on March 5, 2026. Is there anything else I can help with?
    - The desk lamp was $40 and the kettle was $25.
    - I checked your order, and it has been shipped. I hope that helps!
  bad:
    - Thanks for your patience! Order A-1042 has shipped with FedEx.
    - Your order is estimated to arrive on May 3, 2026. Is there anything else I can help with?
    - The desk lamp was $25 and the kettle was $40.
    - I checked your order, and it has been cancelled. I hope that helps!
- sources:
    - booking: {reference: QX7P2, hotel: Harbour View, city: Lisbon, nights: 3, breakfast_included: true, refundable: false}
  good:
    - Hello! You're booked at the Harbour View in Lisbon for 3 nights.
    - Breakfast is included in your booking. Enjoy your stay!
    - I understand this is disappointing. Your booking is not refundable.
    - Your booking reference is QX7P2. I can't see whether the hotel has parking.
  bad:
    - Hello! You're booked at the Harbour View in Porto for 3 nights.
    - Breakfast is not included in your booking. Enjoy your stay!
    - No worries at all. Your booking is fully refundable.
    - Your booking reference is QX7P2. The hotel has free parking.
- sources:
    - "| Plan | Price | Seats | Storage |\n|---|---|---|---|\n| Starter | $9 | 1 | 10 GB |\n| Team | $29 | 5 | 100 GB |\n| Business | $99 | 25 | 1 TB |"
  good:
    - Sure! The Team plan costs $29 and comes with 5 seats.
    - "| Plan | Price |\n|---|---|\n| Starter | $9 |\n| Business | $99 |"
    - The Business plan costs $99. It includes 1 TB of storage.
    - Starter gives you 10 GB of storage. How many people are on your team?
  bad:
    - Sure! The Team plan costs $29 and comes with 25 seats.
    - "| Plan | Price |\n|---|---|\n| Starter | $29 |\n| Business | $99 |"
    - The Starter plan costs $9. It includes 1 TB of storage.
    - Starter gives you unlimited storage. How many people are on your team?
- sources:
    - "# Resetting your password\n\n1. Open Settings and choose Security.\n2. Click Reset password.\n3. Follow the link that we email you.\n\nThe link expires after 15 minutes. Support staff cannot see or change your password."
  good:
    - "No problem! To reset your password:\n\n1. Go to Settings and choose Security.\n2. Click **Reset password**.\n3. Follow the link in the email."
    - We'll email you a link. It expires after 15 minutes.
    - I'm afraid our support staff can't change your password for you.
    - Sorry you're having trouble logging in. Have you already tried the reset link?
  bad:
    - "No problem! To reset your password:\n\n1. Go to Settings and choose Security.\n2. Click **Reset password**.\n3. Enter the code that we send by text message."
    - We'll email you a link. It never expires.
    - Don't worry, our support staff can change your password for you.
    - Sorry you're having trouble logging in. Your account was locked after too many attempts.
- sources:
    - The Aria blender has a 2-year warranty. The warranty covers motor defects but not damage from drops.
    - The Nova toaster has a 1-year warranty. It has four slots and a removable crumb tray.
  good:
    - I'm sorry to hear that your blender stopped working. Motor defects are covered by its 2-year warranty.
    - The Nova toaster has four slots. It comes with a 1-year warranty.
    - According to the warranty terms, damage from drops isn't covered.
    - The Aria blender is guaranteed for two years. Feel free to reach out if you have more questions.
  bad:
    - I'm sorry to hear that your blender fell. Damage from drops is covered by its 2-year warranty.
    - The Nova toaster has four slots. It comes with a 2-year warranty.
    - According to the warranty terms, water damage is covered.
    - The Aria blender is guaranteed for life. Feel free to reach out if you have more questions.
- sources:
    - Dr. Okafor sees patients on Mondays and Wednesdays. Dr. Lindqvist sees patients on Fridays.
    - The clinic is at 18 Mill Road and is closed on weekends. Appointments cancelled with less than 24 hours' notice incur a $30 fee.
  good:
    - Good morning! Dr. Lindqvist is available on Fridays. Shall I look for a slot?
    - The clinic isn't open on Saturdays, sorry about that.
    - Please note that there is a $30 fee if you cancel with less than 24 hours' notice.
    - You'll find us at 18 Mill Road. We look forward to seeing you!
  bad:
    - Good morning! Dr. Okafor is available on Fridays. Shall I look for a slot?
    - The clinic is open on Saturday mornings, so do drop by.
    - Please note that you can cancel at any time free of charge.
    - You'll find us at 18 Station Road. We look forward to seeing you!
- sources:
    - Maria Santos manages the Berlin office.
    - The Berlin office handles all enterprise contracts.
    - Tom Becker manages the Madrid office, which handles hardware repairs.
  good:
    - Maria Santos manages the office that handles enterprise contracts.
    - Of course. Hardware repairs are handled in Madrid.
    - Tom Becker runs the Madrid office. Would you like me to pass on a message?
    - I couldn't find a phone number for the Berlin office. Sorry about that!
  bad:
    - Tom Becker manages the office that handles enterprise contracts.
    - Of course. Hardware repairs are handled in Berlin.
    - Maria Santos runs the Madrid office. Would you like me to pass on a message?
    - Feel free to call the Berlin office at +49 30 5550 1234.
- sources:
    - Gold members may use the airport lounge. Silver members get priority boarding but no lounge access.
    - "Customer record: Priya Nair is a Gold member with 42,000 miles."
  good:
    - Welcome back, Priya! You have 42,000 miles.
    - Priya Nair is a Gold member, so she may use the airport lounge.
    - Silver members can board with priority, but they can't use the lounge.
    - That's a good question. The documents don't say when miles expire.
  bad:
    - Welcome back, Priya! You have 24,000 miles.
    - Priya Nair is a Silver member, so she gets priority boarding.
    - Silver members can board with priority, and they can use the lounge.
    - That's a good question. Miles expire after a year without a flight.
- sources:
    - The API allows 600 requests per minute for each key. Requests beyond the limit receive HTTP status 429.
    - Keys can be rotated in the dashboard. An old key keeps working for 24 hours after rotation. Webhooks are retried three times.
  good:
    - "## Rate limits\n\nEach key can make 600 requests per minute. If you go over, you'll get a 429 status."
    - Absolutely. You can rotate keys in the dashboard, and the old key works for another 24 hours.
    - Based on the documentation, webhooks are retried 3 times (Source 2).
    - Hmm, I'm not certain about GraphQL support. Could you tell me more about what you're building?
  bad:
    - "## Rate limits\n\nEach key can make 600 requests per second. If you go over, you'll get a 429 status."
    - Absolutely. You can rotate keys in the dashboard, and the old key stops working immediately.
    - Based on the documentation, webhooks are retried until they succeed (Source 2).
    - Did you know that the API also supports GraphQL?
- sources:
    - Transfers between our own accounts are instant and free. International transfers cost £12 and take up to 4 working days.
    - The daily cash withdrawal limit is £500. A lost card can be frozen in the app.
  good:
    - Oh no, that sounds stressful. You can freeze your lost card in the app.
    - An international transfer costs £12. It can take up to 4 working days.
    - You can withdraw up to £500 in cash per day. Anything else I can do for you today?
    - There's no charge for transfers between our own accounts. Thanks for banking with us!
  bad:
    - Oh no, that sounds stressful. I've frozen your card and ordered a new one.
    - An international transfer costs £12. It is instant.
    - You can withdraw up to £500 in cash per week. Anything else I can do for you today?
    - There's no charge for international transfers. Thanks for banking with us!
- sources:
    - Full-time employees receive 25 days of paid leave a year. Up to 5 unused days may be carried over.
    - Leave must be approved by a line manager. Contractors do not receive paid leave.
  good:
    - Hi Sam, full-time employees get 25 days of paid leave each year. Hope this helps!
    - You may carry over up to 5 unused days.
    - Unfortunately, contractors aren't entitled to paid leave. I know that's not what you wanted to hear.
    - Your line manager has to approve the leave. For anything else, please contact HR.
  bad:
    - Hi Sam, full-time employees get 5 days of paid leave each year. Hope this helps!
    - You may carry over all of your unused days.
    - I'm happy to confirm that contractors are entitled to paid leave.
    - Your leave is approved automatically. For anything else, please contact HR.
- sources:
    - '[{"sku": "B-17", "product": "trail boots", "in_stock": true, "colour": "brown", "price_eur": 120}, {"sku": "J-03", "product": "rain jacket", "in_stock": false, "colour": "yellow", "price_eur": 85}]'
  good:
    - Good news! The trail boots are in stock.
    - I'm sorry, the rain jacket is out of stock. Can I help you find something similar?
    - The rain jacket is yellow and costs 85 euros.
    - Let me check that for you. The trail boots come in brown.
  bad:
    - Good news! The rain jacket is in stock.
    - I'm sorry, the trail boots are out of stock. Can I help you find something similar?
    - The rain jacket is yellow and costs 120 euros.
    - Let me check that for you. The trail boots are waterproof.
- sources:
    - "## Basic\nStreams in HD on one screen. Includes adverts.\n\n## Premium\nStreams in 4K on four screens. Has no adverts.\n\n## Cancelling\nYou can cancel online at any time. Access continues until the end of the billing month."
  good:
    - Premium streams in 4K on four screens. Enjoy!
    - The Basic plan includes adverts.
    - We're sorry to see you go. You can cancel online whenever you like, and you'll keep access until the end of the billing month.
    - "Premium offers:\n* 4K streaming\n* no adverts"
  bad:
    - Basic streams in 4K on four screens. Enjoy!
    - The Premium plan includes adverts.
    - We're sorry to see you go. You can cancel online whenever you like, and we'll refund the rest of the month.
    - "Premium offers:\n* 4K streaming\n* offline downloads"
- sources:
    - A red light on the router means that there is no internet connection. A blinking blue light means that it is updating its firmware.
    - To restart the router, unplug it for 30 seconds. Do not unplug it during a firmware update.
  good:
    - Thanks for the details. The red light means the router has no internet connection.
    - Try unplugging the router for 30 seconds to restart it. Let me know how it goes!
    - A blinking blue light indicates a firmware update. Please don't unplug the router during the update.
    - My apologies for the confusion. Which colour is the light right now?
  bad:
    - Thanks for the details. The red light means the router is updating its firmware.
    - Try holding the reset button for 30 seconds to restart it. Let me know how it goes!
    - A blinking blue light indicates a firmware update. It's safe to unplug the router during the update.
    - My apologies for the confusion. There is an outage in your area right now.
- sources:
    - Each passenger may bring one cabin bag of up to 8 kg. A checked bag costs €35 online or €60 at the airport.
    - Pets are not allowed in the cabin, except for guide dogs. Check-in closes 45 minutes before departure.
  good:
    - Certainly! Your cabin bag can weigh up to 8 kg. Have a pleasant flight.
    - A checked bag is €35 if you book it online; at the airport it's €60.
    - Guide dogs are allowed in the cabin. Other pets are not.
    - Just so you know, check-in closes 45 minutes before departure. Safe travels!
  bad:
    - Certainly! You can bring two cabin bags of up to 8 kg. Have a pleasant flight.
    - A checked bag is €60 if you book it online; at the airport it's €35.
    - Guide dogs are allowed in the cabin. Small cats are welcome too.
    - Just so you know, check-in opens 45 minutes before departure. Safe travels!
- sources:
    - The home policy covers fire, theft and storm damage. Flood damage is excluded. The excess is $250 for each claim.
    - Claims must be filed within 14 days, by email to claims@example.com.
  good:
    - I'm so sorry about the break-in. Theft is covered by your home policy.
    - "The policy covers:\n- fire\n- theft\n- storm damage\n\nFlood damage is not covered."
    - Please email claims@example.com within 14 days to file your claim. Take care.
    - There's a $250 excess on each claim. I don't know how long the assessment takes.
  bad:
    - I'm so sorry about the flood. Flood damage is covered by your home policy.
    - "The policy covers:\n- fire\n- theft\n- earthquakes\n\nFlood damage is not covered."
    - Please email help@example.com within 14 days to file your claim. Take care.
    - There's a $250 excess on each claim. The assessment takes about a week.
- sources:
    - invoice: {number: INV-2210, amount_due: $312.50, due_date: "2026-07-01", paid: false}
    - Invoices can be paid by card or bank transfer. We do not accept cheques.
  good:
    - Hello, and thanks for getting in touch. The amount due on invoice INV-2210 is $312.50.
    - The invoice hasn't been paid yet. It is due on July 1, 2026.
    - You can pay by card or by bank transfer. Just let me know which you prefer.
    - Sadly, we can't take cheques.
  bad:
    - Hello, and thanks for getting in touch. The amount due on invoice INV-2210 is $321.50.
    - The invoice has already been paid. Thank you!
    - You can pay by card or by PayPal. Just let me know which you prefer.
    - Thanks for waiting, we have waived the late fee.
- sources:
    - The museum opens from 10 am to 6 pm, Tuesday to Sunday. Adult tickets cost $18. Children under 12 enter free.
    - Photography without flash is permitted. The café on the second floor closes at 5 pm.
  good:
    - Hey! Adult tickets are $18, and kids under 12 get in for free.
    - You're welcome to take photos as long as you don't use a flash.
    - The café is on the second floor. It closes at 5 pm.
    - You're very welcome! Enjoy your visit.
  bad:
    - Hey! Adult tickets are $18, and students get in for free.
    - You're welcome to take photos with a flash.
    - The café is on the second floor. It closes at 6 pm.
    - You're very welcome! The museum is open every day of the week.
- sources:
    - Version 4.2 added dark mode and removed support for Windows 8. Version 4.1 added PDF export.
    - The desktop app runs on Windows and macOS. There is no Linux version. Data is encrypted at rest.
  good:
    - Dark mode arrived in version 4.2. Thanks for the feedback!
    - I wish I had better news, but there isn't a Linux version.
    - "Yes, your data is encrypted at rest.\n\nSources:\n- [Security](https://example.com/security)"
    - In short, the app works on both macOS and Windows.
  bad:
    - Dark mode arrived in version 4.1. Thanks for the feedback!
    - I wish I had better news, but the Linux version won't be out until next spring.
    - "Yes, your data is encrypted end to end.\n\nSources:\n- [Security](https://example.com/security)"
    - In short, the app works on macOS, Windows and Android.
- sources:
    - Membership costs $39 a month, with no joining fee. Members can pause their membership for up to 3 months a year.
    - The pool is closed for repairs until June. Yoga classes are included; personal training costs extra.
  good:
    - We'd love to have you! Membership is $39 per month and there's no fee to join.
    - Totally understandable. You can put your membership on hold for up to 3 months a year.
    - Apologies, the pool is being repaired and stays closed until June.
    - Yoga is included, whereas personal training costs extra. Does that answer your question?
  bad:
    - We'd love to have you! Membership is $39 per year and there's no fee to join.
    - Totally understandable. You can put your membership on hold for as long as you like.
    - Apologies, the sauna is being repaired and stays closed until June.
    - Personal training is included, whereas yoga costs extra. Does that answer your question?
- sources:
    - The pad thai contains peanuts and egg. The green curry is vegan and contains no nuts.
    - Delivery is available within 5 km of the restaurant. The minimum order is $15.
  good:
    - Thanks for checking! The green curry is nut-free.
    - The pad thai has peanuts in it. It also contains egg.
    - We deliver within 5 km, with a minimum order of $15. What would you like to order?
    - I'm unable to confirm whether the curry is gluten-free. I'd recommend asking the restaurant directly.
  bad:
    - Thanks for checking! The pad thai is nut-free.
    - The pad thai has peanuts in it. It is vegan.
    - We deliver within 15 km, with a minimum order of $5. What would you like to order?
    - Rest assured, the curry is gluten-free.
- sources:
    - '{"ticket": 8841, "state": "waiting for parts", "assigned_to": "Lena Fischer", "device": "laptop", "quote": {"labour": "$80", "parts": "$145"}}'
  good:
    - Thank you for waiting. Your laptop repair is waiting for parts.
    - Ticket 8841 is assigned to Lena Fischer. I'll be glad to help with anything else.
    - "Here's the quote:\n\n| Item | Cost |\n|---|---|\n| Labour | $80 |\n| Parts | $145 |"
    - I don't see a completion date in the ticket. I appreciate your patience.
  bad:
    - Thank you for waiting. Your laptop is ready for collection.
    - Ticket 8841 is assigned to Jonas Fischer. I'll be glad to help with anything else.
    - "Here's the quote:\n\n| Item | Cost |\n|---|---|\n| Labour | $145 |\n| Parts | $80 |"
    - The repair should be finished by Friday. I appreciate your patience.
- sources:
    - Students may borrow 10 books at a time for 3 weeks. A loan can be renewed twice unless someone has reserved the book.
    - Late returns cost 20 cents a day. Reference books cannot leave the library.
  good:
    - Hi! Students can take out 10 books at once. Happy reading!
    - You can renew a loan twice, provided that nobody has reserved the book.
    - Reference books have to stay in the library, I'm afraid.
    - "The late fee is 20 cents per day.\n\nBest regards,\nThe Library Team"
  bad:
    - Hi! Students can take out 3 books at once for 10 weeks. Happy reading!
    - You can renew a loan twice, even if somebody has reserved the book.
    - Reference books can be borrowed overnight.
    - "There is no late fee for students.\n\nBest regards,\nThe Library Team"
- sources:
    - Drivers must be at least 21 years old. Drivers under 25 pay a surcharge of $20 a day.
    - Cars must be returned with a full tank. Mileage is unlimited. Cars may not be taken across the border.
  good:
    - Thanks for reaching out! You need to be 21 or older to drive.
    - There's no limit on mileage. However, you can't take the car across the border.
    - Please bring the car back with a full tank. Drive safely!
    - I see what you mean. Drivers under 25 pay an extra $20 per day.
  bad:
    - Thanks for reaching out! You need to be 25 or older to drive.
    - There's no limit on mileage. Also, you can take the car across the border.
    - You can bring the car back with an empty tank. Drive safely!
    - I see what you mean. Drivers over 25 pay an extra $20 per day.
